// One member in training, from a batch's cells to its logits, and back.
//
// The rows go through in chunks that fit the nearer caches.

#pragma once

#include "context.h"
#include "embedding.h"
#include "head.h"
#include "layers.h"

namespace {

class Member {
  public:
    Member(const XfMember& member, const XfBatch& batch, float* gradients, Space& space)
        : context_{
              member,   batch, lay_out(member), lay_out_noise(member), floats_of(member.weights),
              gradients},
          chunk_rows_(
              larger(smaller(kChunkTokens / larger(member.n_leading, 1), kMostChunkRows), 1)),
          pool_factor_(1 / __builtin_sqrtf(static_cast<float>(context_.n_features()))),
          embedding_(context_, space),
          layers_(context_, chunk_rows_, space),
          head_(context_, space) {}

    void forward() const {
        const int64_t k = context_.member.n_leading;
        const Output pooled = head_.pooled();
        __builtin_memset(pooled.data, 0, context_.batch.n_rows * pooled.step * sizeof(float));
        embedding_.start_forward();
        layers_.start_forward();
        for_each_chunk([&](Chunk chunk) {
            for_each_strand(chunk, 0, k, [&](const Strand& strand, Floats* tokens) {
                embedding_.forward(strand, tokens);
                write(strand, tokens, layers_.tokens(chunk));
            });
            layers_.forward(chunk);
            for_each_strand(chunk, 0, context_.n_features(),
                            [&](const Strand& strand, Floats* tokens) {
                                last_tokens(strand, tokens);
                                pool(strand, tokens);
                            });
        });
        head_.forward();
    }

    void backward(const float* d_logits, const float* d_hidden) const {
        const int64_t k = context_.member.n_leading;
        __builtin_memset(context_.gradients, 0, context_.at.size * sizeof(float));
        head_.backward(d_logits, d_hidden);
        embedding_.start_backward();
        for_each_chunk([&](Chunk chunk) {
            for_each_strand(chunk, 0, context_.n_features(),
                            [&](const Strand& strand, Floats* tokens) {
                                Floats changes[kMostChunkRows + 1];
                                last_tokens(strand, tokens);
                                pool_backward(strand, tokens, changes);
                                if (strand.token < k)
                                    return write(strand, changes, layers_.changes());
                                embedding_.backward(strand, changes);
                            });
            layers_.backward(chunk);
            for_each_strand(chunk, 0, k, [&](const Strand& strand, Floats* changes) {
                read(strand, layers_.changes(), changes);
                embedding_.backward(strand, changes);
            });
        });
        embedding_.finish_backward();
    }

  private:
    static constexpr int64_t kChunkTokens = 144;
    static constexpr int kPoolsAtOnce = 4;

    template <typename Visit>
    XF_INLINE void for_each_chunk(Visit visit) const {
        for (int64_t first = 0; first < context_.batch.n_rows; first += chunk_rows_) {
            visit(Chunk{first, smaller(context_.batch.n_rows - first, chunk_rows_)});
        }
    }

    // `visit` is also given room for the strand's vectors.
    template <typename Visit>
    XF_INLINE void for_each_strand(Chunk chunk, int64_t first, int64_t end, Visit visit) const {
        Floats vectors[kMostChunkRows + 1];
        for (int64_t token = first; token < end; ++token) {
            for (int64_t column = 0; column < context_.member.d_model; column += kLanes) {
                visit(Strand{chunk, token, column}, vectors);
            }
        }
    }

    // The strand's part of a chunk's leading tokens.
    Output part_of(const Strand& strand, Output leading) const {
        return {leading[strand.token] + strand.column, context_.member.n_leading * leading.step};
    }

    XF_INLINE void write(const Strand& strand, const Floats* vectors, Output leading) const {
        const Output part = part_of(strand, leading);
        for (int64_t r = 0; r < strand.chunk.n_rows; ++r) store(part[r], vectors[r]);
    }

    XF_INLINE void read(const Strand& strand, Output leading, Floats* vectors) const {
        const Output part = part_of(strand, leading);
        for (int64_t r = 0; r < strand.chunk.n_rows; ++r) vectors[r] = load(part[r]);
    }

    // As the pools take them. Looking a trailing token up again is quicker than keeping it.
    XF_INLINE void last_tokens(const Strand& strand, Floats* tokens) const {
        if (strand.token < context_.member.n_leading) {
            read(strand, layers_.tokens(strand.chunk), tokens);
        } else {
            embedding_.forward(strand, tokens);
        }
    }

    // Calls `visit` for a few pools at a time, with their number, the place of the first one's
    // weights, their sums, and each row's factor for feature dropout.
    template <typename Visit>
    XF_INLINE void for_each_pool(const Strand& strand, Visit visit) const {
        static constexpr float kOne = 1;
        const int64_t d = context_.member.d_model;
        const Input scales =
            context_.is_training()
                ? context_.noise(strand.chunk.first, context_.noise_at.token_scales + strand.token)
                : Input{&kOne, 0};
        for (int64_t p = 0; p < context_.member.n_pools; p += kPoolsAtOnce) {
            const int64_t start =
                context_.at.pools + (p * context_.n_features() + strand.token) * d + strand.column;
            const Output sums = head_.pooled().from(strand.chunk.first, p * d + strand.column);
            with_count<kPoolsAtOnce>(context_.member.n_pools - p,
                                     [&](auto pools) { visit(pools, p, start, sums, scales); });
        }
    }

    XF_INLINE void pool(const Strand& strand, const Floats* tokens) const {
        const int64_t d = context_.member.d_model;
        const int64_t step = context_.n_features() * d;
        for_each_pool(strand, [&](auto pools, int64_t, int64_t start, Output sums, Input scales) {
            constexpr int kPools = decltype(pools)::kCount;
            Floats weights[kPools];
            for (int p = 0; p < kPools; ++p)
                weights[p] = load(context_.weights + start + p * step) * pool_factor_;
            for (int64_t r = 0, n = strand.chunk.n_rows; r < n; ++r) {
                const Floats token = tokens[r] * *scales[r];
                for (int p = 0; p < kPools; ++p) add_to(sums[r] + p * d, token * weights[p]);
            }
        });
    }

    XF_INLINE void pool_backward(const Strand& strand, const Floats* tokens,
                                 Floats* changes) const {
        const int64_t d = context_.member.d_model;
        const int64_t step = context_.n_features() * d;
        for_each_pool(
            strand, [&](auto pools, int64_t first, int64_t start, Input d_sums, Input scales) {
                constexpr int kPools = decltype(pools)::kCount;
                Floats weights[kPools];
                Floats d_weights[kPools] = {};
                for (int p = 0; p < kPools; ++p)
                    weights[p] = load(context_.weights + start + p * step) * pool_factor_;
                for (int64_t r = 0, n = strand.chunk.n_rows; r < n; ++r) {
                    const Floats token = tokens[r] * *scales[r];
                    Floats change{};
                    for (int p = 0; p < kPools; ++p) {
                        const Floats of_sum = load(d_sums[r] + p * d);
                        change += of_sum * weights[p];
                        d_weights[p] += of_sum * token;
                    }
                    changes[r] = change * *scales[r] + (first == 0 ? Floats{} : changes[r]);
                }
                for (int p = 0; p < kPools; ++p)
                    add_to(context_.gradients + start + p * step, d_weights[p] * pool_factor_);
            });
    }

    Context context_;
    int64_t chunk_rows_;
    float pool_factor_;
    Embedding embedding_;
    Layers layers_;
    PooledHead head_;
};

inline int64_t space_size(const XfMember& member, const XfBatch& batch) {
    Space space(nullptr);
    const Member sized(member, batch, nullptr, space);
    return space.used();
}

inline void forward(const XfMember& member, const XfBatch& batch, float* start) {
    Space space(start);
    Member(member, batch, nullptr, space).forward();
}

inline void backward(const XfMember& member, const XfBatch& batch, float* start,
                     const XfGradients& gradients) {
    Space space(start);
    const float* of_hidden = gradients.hidden.size > 0 ? floats_of(gradients.hidden) : nullptr;
    Member(member, batch, floats_of(gradients.weights), space)
        .backward(floats_of(gradients.logits), of_hidden);
}

}  // namespace

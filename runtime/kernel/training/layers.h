// A chunk's leading tokens through the layers, and back.
//
// What the way back needs of each chunk is kept on a tape, in the caller's space.

#pragma once

#include "attention.h"
#include "context.h"
#include "gradients.h"

namespace {

class Layers {
  public:
    Layers(const Context& context, int64_t chunk_rows, Space& space)
        : context_(context),
          k_(context.member.n_leading),
          d_(context.member.d_model),
          d_head_(d_ / context.member.n_heads),
          n_layers_(context.member.n_layers),
          chunk_rows_(chunk_rows),
          capacity_(round_up(chunk_rows * k_, kCacheLine)),
          record_size_(capacity_ * (7 * d_ + 2)),
          tape_size_(n_layers_ * record_size_ + capacity_ * d_),
          scratch_(space.take(Attention::scratch_size(k_, d_head_))),
          transposed_(space.take(n_layers_ * kMatrices * d_ * d_)),
          changes_(space.take(5 * capacity_ * d_)),
          tapes_(space.take((chunk_of(context.batch.n_rows - 1) + 1) * tape_size_)) {}

    void start_forward() const {
        for (int64_t layer = 0; layer < n_layers_; ++layer) {
            const int64_t start = layer * kMatrices * d_ * d_;
            transpose_matrix(context_.weights + context_.at.matrices + start, kMatrices * d_, d_,
                             transposed_ + start);
        }
    }

    // [rows * n_leading, d]. `forward` changes them in place.
    Output tokens(Chunk chunk) const { return {tapes_ + chunk_of(chunk.first) * tape_size_, d_}; }
    // Their gradients, which `backward` changes in place.
    Output changes() const { return {changes_, d_}; }

    void forward(Chunk chunk) const {
        for (int64_t layer = 0; layer < n_layers_; ++layer) {
            layer_forward(layer, record(chunk, layer), chunk.n_rows, tokens(chunk));
        }
    }

    void backward(Chunk chunk) const {
        for (int64_t layer = n_layers_ - 1; layer >= 0; --layer) {
            layer_backward(layer, record(chunk, layer), chunk.n_rows, changes());
        }
    }

  private:
    // What a layer keeps of a chunk.
    struct Record {
        Output x, projected;  // the normalised tokens, and their queries, keys and values
        Output y, pairs;      // the tokens normalised again, and their gates and updates
        float *x_scales, *y_scales;
    };

    int64_t chunk_of(int64_t row) const { return context_.is_training() ? row / chunk_rows_ : 0; }

    Record record(Chunk chunk, int64_t layer) const {
        const int64_t size = capacity_ * d_;
        float* start = tokens(chunk).data + size + layer * record_size_;
        return {{start, d_},
                {start + size, 3 * d_},
                {start + 4 * size, d_},
                {start + 5 * size, 2 * d_},
                start + 7 * size,
                start + 7 * size + capacity_};
    }

    // Calls `visit` with the attention of each head of each row, and where its tokens start.
    template <typename Visit>
    XF_INLINE void for_each_head(Input projected, int64_t n_tokens, Visit visit) const {
        const auto run = [&](auto make) {
            for (int64_t t = 0; t < n_tokens; t += k_) {
                for (int64_t i = 0; i < d_; i += d_head_) visit(make(projected.from(t, i)), t, i);
            }
        };
        if (k_ > kMostShortTokens) {
            return run([&](Input own) { return Attention(own, k_, d_, d_head_, scratch_); });
        }
        with_count<kMostShortTokens>(k_, [&](auto tokens) {
            run([&](Input own) {
                return ShortAttention<decltype(tokens)::kCount>(own, d_, d_head_);
            });
        });
    }

    void layer_forward(int64_t layer, const Record& kept, int64_t n_rows, Output z) const {
        const int64_t n = n_rows * k_;
        const Input weights{transposed_ + layer * kMatrices * d_ * d_, kMatrices * d_};
        const Input biases{context_.weights + context_.at.biases + layer * kMatrices * d_, 0};
        normalise_tokens(z, n, d_, kept.x, kept.x_scales);
        multiply(plain(kept.x), weights, {n, d_, 3 * d_}, biases, kept.projected);
        for_each_head(kept.projected, n, [&](const auto& attention, int64_t t, int64_t i) {
            attention.forward(z.from(t, i));
        });
        normalise_tokens(z, n, d_, kept.y, kept.y_scales);
        multiply(plain(kept.y), weights.from(0, 3 * d_), {n, d_, 2 * d_}, biases.from(0, 3 * d_),
                 kept.pairs);
        gate(kept.pairs, n, d_, z);
    }

    void layer_backward(int64_t layer, const Record& kept, int64_t n_rows, Output dz) const {
        const int64_t n = n_rows * k_;
        const Output dx{changes_ + capacity_ * d_, d_};
        const Output dy{changes_ + 2 * capacity_ * d_, 3 * d_};
        const auto linear = [&](Input x, int64_t first_matrix, int64_t n_matrices) {
            const int64_t first = (layer * kMatrices + first_matrix) * d_;
            const int64_t matrix = context_.at.matrices + first * d_;
            linear_backward(x, context_.weights + matrix, dy, {n, d_, n_matrices * d_},
                            context_.gradients + matrix,
                            context_.gradients + context_.at.biases + first, dx);
        };
        gate_backward(kept.pairs, dz, n, d_, dy);
        linear(kept.y, 3, 2);
        normalise_backward(kept.y, kept.y_scales, dx, n, d_, dz);
        for_each_head(kept.projected, n, [&](const auto& attention, int64_t t, int64_t i) {
            attention.backward(dz.from(t, i), dy.from(t, i));
        });
        linear(kept.x, 0, 3);
        normalise_backward(kept.x, kept.x_scales, dx, n, d_, dz);
    }

    const Context& context_;
    int64_t k_, d_, d_head_, n_layers_;
    int64_t chunk_rows_, capacity_;  // the capacity is in tokens
    int64_t record_size_, tape_size_;
    float *scratch_, *transposed_, *changes_, *tapes_;
};

}  // namespace

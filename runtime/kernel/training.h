// One member in training, from its embedding table to its pooled sums, and back.
//
// The rows go through in chunks that fit the nearer caches. What the way back needs of each is kept
// on a tape, in the caller's space.

#pragma once

#include "gradients.h"
#include "kernel.h"
#include "layout.h"

namespace {

constexpr int64_t kChunkTokens = 96;
constexpr int64_t kMatrices = 5;  // of a layer: the query, key, value, gate and update

// What a layer keeps of a chunk.
struct Record {
    Output x, projected;  // the normalised tokens, and their queries, keys and values
    Output y, pairs;      // the tokens normalised again, and their gates and updates
    float *x_scales, *y_scales;
};

class Trainer {
  public:
    explicit Trainer(const XfBatch& batch)
        : batch_(batch),
          f_(batch.n_features),
          d_(batch.d_model),
          d_head_(d_ / batch.n_heads),
          chunk_rows_(f_ < kChunkTokens ? kChunkTokens / f_ : 1),
          capacity_(round_up(chunk_rows_ * f_, kCacheLine)),
          record_size_(capacity_ * (7 * d_ + 2)),
          tape_size_(batch.n_layers * record_size_ + capacity_ * d_),
          attention_size_(round_up(Attention::scratch_size(f_, d_head_), kCacheLine)) {}

    // Attention's scratch, the transposed weights, three gradients, and the tapes.
    int64_t space_size() const {
        const int64_t n_chunks = round_up(batch_.n_rows, chunk_rows_) / chunk_rows_;
        return kCacheLine + attention_size_ + batch_.matrices.size + 5 * capacity_ * d_ +
               (batch_.keeps_tape != 0 ? n_chunks : 1) * tape_size_;
    }

    void forward(float* space, float* pooled) {
        share_out(space);
        for (int64_t layer = 0; layer < batch_.n_layers; ++layer) {
            const int64_t start = layer * kMatrices * d_ * d_;
            for (int64_t o = 0; o < kMatrices * d_; o += kLanes) {
                transpose_rows({floats_of(batch_.matrices) + start + o * d_, d_}, kLanes, d_, 1,
                               {weights_ + start + o, kMatrices * d_});
            }
        }
        for (int64_t first = 0; first < batch_.n_rows; first += chunk_rows_) {
            const int64_t n_rows = smaller(batch_.n_rows - first, chunk_rows_);
            const Output z = tokens(first);
            for (int64_t r = 0; r < n_rows; ++r) embed(first + r, z.from(r * f_));
            for (int64_t layer = 0; layer < batch_.n_layers; ++layer) {
                layer_forward(layer, record(first, layer), n_rows, z);
            }
            for (int64_t r = 0; r < n_rows; ++r) pool(first + r, z.from(r * f_), pooled);
        }
    }

    void backward(float* space, const float* d_pooled, const XfGradients& sums) {
        share_out(space);
        const Output dz{changes_, d_};
        for (int64_t first = 0; first < batch_.n_rows; first += chunk_rows_) {
            const int64_t n_rows = smaller(batch_.n_rows - first, chunk_rows_);
            for (int64_t r = 0; r < n_rows; ++r) {
                pool_backward(first + r, tokens(first).from(r * f_), d_pooled,
                              floats_of(sums.pools), dz.from(r * f_));
            }
            for (int64_t layer = batch_.n_layers - 1; layer >= 0; --layer) {
                layer_backward(layer, record(first, layer), n_rows, sums, dz);
            }
            for (int64_t r = 0; r < n_rows; ++r) {
                embed_backward(first + r, dz.from(r * f_), floats_of(sums.table));
            }
        }
    }

  private:
    void share_out(float* space) {
        scratch_ =
            space + kCacheLine - reinterpret_cast<uintptr_t>(space) / sizeof(float) % kCacheLine;
        weights_ = scratch_ + attention_size_;
        changes_ = weights_ + batch_.matrices.size;
        tapes_ = changes_ + 5 * capacity_ * d_;
    }

    // Of the chunk that starts at this row. After the forward pass they are the last layer's.
    Output tokens(int64_t first) const {
        return {tapes_ + (batch_.keeps_tape != 0 ? first / chunk_rows_ : 0) * tape_size_, d_};
    }

    Record record(int64_t first, int64_t layer) const {
        const int64_t size = capacity_ * d_;
        float* start = tokens(first).data + size + layer * record_size_;
        return {{start, d_},
                {start + size, 3 * d_},
                {start + 4 * size, d_},
                {start + 5 * size, 2 * d_},
                start + 7 * size,
                start + 7 * size + capacity_};
    }

    // Calls `visit` for each vector of each token of a row, with the places in the table of the
    // entries that it is made of, and their shares. They are its own two and its partner's.
    template <typename Visit>
    XF_INLINE void for_each_mixture(int64_t row, Visit visit) const {
        const int64_t f = f_;
        const int64_t d = d_;
        const int64_t partner = (row == 0 ? batch_.n_rows : row) - 1;
        const auto* slots = static_cast<const int32_t*>(batch_.slots.data);
        const float* fractions = floats_of(batch_.fractions);
        const float* dimensions = floats_of(batch_.own_dimensions) + row * d;
        const float* features = floats_of(batch_.own_features) + row * f;
        for (int64_t t = 0; t < f; ++t) {
            const int64_t own = slots[row * f + t] * d;
            const int64_t other = slots[partner * f + t] * d;
            const float own_way = fractions[row * f + t];
            const float other_way = fractions[partner * f + t];
            const float feature = features[t];
            for (int64_t i = 0; i < d; i += kLanes) {
                const Floats kept = load(dimensions + i) * feature;
                const Floats taken = 1 - kept;
                const int64_t places[] = {own + i, own + d + i, other + i, other + d + i};
                const Floats shares[] = {kept - kept * own_way, kept * own_way,
                                         taken - taken * other_way, taken * other_way};
                visit(t, i, places, shares);
            }
        }
    }

    void embed(int64_t row, Output z) const {
        const float* table = floats_of(batch_.table);
        for_each_mixture(row, [=](int64_t t, int64_t i, const auto& places, const auto& shares) {
            Floats sum{};
            for (int j = 0; j < 4; ++j) sum += load(table + places[j]) * shares[j];
            store(z[t] + i, sum);
        });
    }

    void embed_backward(int64_t row, Input dz, float* d_table) const {
        for_each_mixture(row, [=](int64_t t, int64_t i, const auto& places, const auto& shares) {
            const Floats change = load(dz[t] + i);
            for (int j = 0; j < 4; ++j) add_to(d_table + places[j], change * shares[j]);
        });
    }

    void layer_forward(int64_t layer, const Record& kept, int64_t n_rows, Output z) const {
        const int64_t n = n_rows * f_;
        const Input weights{weights_ + layer * kMatrices * d_ * d_, kMatrices * d_};
        const Input biases{floats_of(batch_.biases) + layer * kMatrices * d_, 0};
        normalise_tokens(z, n, d_, kept.x, kept.x_scales);
        multiply(plain(kept.x), weights, {n, d_, 3 * d_}, biases, kept.projected);
        for (int64_t t = 0; t < n; t += f_) {
            for (int64_t i = 0; i < d_; i += d_head_) {
                Attention(kept.projected.from(t, i), f_, d_, d_head_, scratch_)
                    .forward(z.from(t, i));
            }
        }
        normalise_tokens(z, n, d_, kept.y, kept.y_scales);
        multiply(plain(kept.y), weights.from(0, 3 * d_), {n, d_, 2 * d_}, biases.from(0, 3 * d_),
                 kept.pairs);
        gate(kept.pairs, n, d_, z);
    }

    void layer_backward(int64_t layer, const Record& kept, int64_t n_rows, const XfGradients& sums,
                        Output dz) const {
        const int64_t n = n_rows * f_;
        const Output dx{changes_ + capacity_ * d_, d_};
        const Output dy{changes_ + 2 * capacity_ * d_, 3 * d_};
        const auto linear = [&](Input x, int64_t first_matrix, int64_t n_matrices) {
            const int64_t first = (layer * kMatrices + first_matrix) * d_;
            linear_backward(x, floats_of(batch_.matrices) + first * d_, dy,
                            {n, d_, n_matrices * d_}, floats_of(sums.matrices) + first * d_,
                            floats_of(sums.biases) + first, dx);
        };
        gate_backward(kept.pairs, dz, n, d_, dy);
        linear(kept.y, 3, 2);
        normalise_backward(kept.y, kept.y_scales, dx, n, d_, dz);
        for (int64_t t = 0; t < n; t += f_) {
            for (int64_t i = 0; i < d_; i += d_head_) {
                Attention(kept.projected.from(t, i), f_, d_, d_head_, scratch_)
                    .backward(dz.from(t, i), dy.from(t, i));
            }
        }
        linear(kept.x, 0, 3);
        normalise_backward(kept.x, kept.x_scales, dx, n, d_, dz);
    }

    void pool(int64_t row, Input z, float* pooled) const {
        const Input pools{floats_of(batch_.pools), d_};
        const float* scales = floats_of(batch_.token_scales) + row * f_;
        for (int64_t i = 0; i < d_; i += kLanes) {
            Floats first{};
            Floats second{};
            for (int64_t t = 0; t < f_; ++t) {
                const Floats token = load(z[t] + i) * scales[t];
                first += token * load(pools[t] + i);
                second += token * load(pools[f_ + t] + i);
            }
            store(pooled + 2 * row * d_ + i, first);
            store(pooled + (2 * row + 1) * d_ + i, second);
        }
    }

    void pool_backward(int64_t row, Input z, const float* d_pooled, float* sums, Output dz) const {
        const int64_t f = f_;
        const Input pools{floats_of(batch_.pools), d_};
        const Output d_pools{sums, d_};
        const float* scales = floats_of(batch_.token_scales) + row * f;
        for (int64_t i = 0; i < d_; i += kLanes) {
            const Floats first = load(d_pooled + 2 * row * d_ + i);
            const Floats second = load(d_pooled + (2 * row + 1) * d_ + i);
            for (int64_t t = 0; t < f; ++t) {
                const Floats token = load(z[t] + i) * scales[t];
                const Floats change = first * load(pools[t] + i) + second * load(pools[f + t] + i);
                store(dz[t] + i, change * scales[t]);
                add_to(d_pools[t] + i, first * token);
                add_to(d_pools[f + t] + i, second * token);
            }
        }
    }

    const XfBatch& batch_;
    int64_t f_, d_, d_head_;
    int64_t chunk_rows_, capacity_;  // the capacity is in tokens
    int64_t record_size_, tape_size_, attention_size_;
    float *scratch_ = nullptr, *weights_ = nullptr, *changes_ = nullptr, *tapes_ = nullptr;
};

inline int64_t space_size(const XfBatch& batch) { return Trainer(batch).space_size(); }

inline void forward(const XfBatch& batch, float* space, float* pooled) {
    Trainer(batch).forward(space, pooled);
}

inline void backward(const XfBatch& batch, float* space, const float* d_pooled,
                     const XfGradients& sums) {
    Trainer(batch).backward(space, d_pooled, sums);
}

}  // namespace

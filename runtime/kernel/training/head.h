// The head, from a batch's pooled sums to its logits, and back.

#pragma once

#include "context.h"
#include "gradients.h"

namespace {

class PooledHead {
  public:
    PooledHead(const Context& context, Space& space)
        : context_(context),
          member_(context.member),
          n_rows_(context.batch.n_rows),
          d_pooled_(member_.n_pools * member_.d_model),
          width_(member_.d_hidden),
          n_kept_(context.is_training() ? round_up(n_rows_, kCacheLine) : kChunkRows),
          pooled_(space.take(n_rows_ * d_pooled_)),
          stream_(member_.has_hidden_layer != 0 ? space.take(n_rows_ * width_) : pooled_),
          transposed_(space.take(context.at.output - context.at.hidden)),
          changes_(space.take(3 * kChunkRows * width_)),
          tapes_(space.take(member_.n_blocks * n_kept_ * (3 * width_ + 1))) {}

    // [n_rows, n_pools * d]. `forward` may change them, and `backward` leaves their gradients
    // there.
    Output pooled() const { return {pooled_, d_pooled_}; }

    void forward() const {
        if (member_.has_hidden_layer != 0) transpose_linear(context_.at.hidden, d_pooled_);
        for (int64_t i = 0; i < 2 * member_.n_blocks; ++i) transpose_linear(linear_at(i), width_);
        for (int64_t first = 0; first < n_rows_; first += kChunkRows) {
            const Chunk chunk{first, smaller(n_rows_ - first, kChunkRows)};
            const Output stream = Output{stream_, width_}.from(first);
            if (member_.has_hidden_layer != 0) {
                linear(context_.at.hidden, pooled().from(first), chunk.n_rows, stream);
            }
            for (int64_t j = 0; j < member_.n_blocks; ++j) block_forward(j, chunk, stream);
            output_forward(chunk, stream);
        }
    }

    // `d_hidden` may be null.
    void backward(const float* d_logits, const float* d_hidden) const {
        const Output d_stream{changes_, width_};
        for (int64_t first = 0; first < n_rows_; first += kChunkRows) {
            const Chunk chunk{first, smaller(n_rows_ - first, kChunkRows)};
            output_backward(chunk, Input{d_logits, member_.n_logits}.from(first),
                            d_hidden == nullptr ? kZeros : Input{d_hidden, width_}.from(first),
                            d_stream);
            for (int64_t j = member_.n_blocks - 1; j >= 0; --j) block_backward(j, chunk, d_stream);
            const Output own = pooled().from(first);
            if (member_.has_hidden_layer != 0) {
                back_through(context_.at.hidden, own, d_stream, chunk.n_rows, own);
            } else {
                __builtin_memcpy(own.data, d_stream.data, chunk.n_rows * width_ * sizeof(float));
            }
        }
    }

  private:
    static constexpr int64_t kChunkRows = 48;

    // What a block keeps of a chunk.
    struct Record {
        Output x, units;  // the normalised stream, and the outputs of the SiLU and its dropout
        Output slopes;    // of those outputs, by their inputs
        float* scales;
    };

    Record record(int64_t block, Chunk chunk) const {
        const int64_t row = context_.is_training() ? chunk.first : 0;
        float* start = tapes_ + block * n_kept_ * (3 * width_ + 1);
        const auto part = [&](int64_t i) { return Output{start, width_}.from(i * n_kept_ + row); };
        return {part(0), part(1), part(2), start + 3 * n_kept_ * width_ + row};
    }

    // Among the weights, of the blocks' linear layers in turn.
    int64_t linear_at(int64_t i) const { return context_.at.blocks + i * width_ * (width_ + 1); }
    float* transposed_at(int64_t start) const { return transposed_ + (start - context_.at.hidden); }

    void transpose_linear(int64_t start, int64_t depth) const {
        transpose_matrix(context_.weights + start, width_, depth, transposed_at(start));
    }

    // x must be dense.
    void linear(int64_t start, Input x, int64_t n, Output y) const {
        const Input biases{context_.weights + start + width_ * x.step, 0};
        multiply(plain(x), {transposed_at(start), width_}, {n, x.step, width_}, biases, y);
    }

    // dx may lie over x.
    void back_through(int64_t start, Input x, Input dy, int64_t n, Output dx) const {
        float* sums = context_.gradients + start;
        linear_backward(x, context_.weights + start, dy, {n, x.step, width_}, sums,
                        sums + width_ * x.step, dx);
    }

    void block_forward(int64_t block, Chunk chunk, Output stream) const {
        const Record kept = record(block, chunk);
        const int64_t n = chunk.n_rows;
        const int64_t width = width_;
        const Input scales =
            context_.is_training()
                ? context_.noise(chunk.first, context_.noise_at.unit_scales + block * width)
                : kZeros;
        normalise_tokens(stream, n, width, kept.x, kept.scales);
        linear(linear_at(2 * block), kept.x, n, kept.slopes);
        for (int64_t r = 0; r < n; ++r) {
            for (int64_t i = 0; i < width; i += kLanes) {
                const Floats input = load(kept.slopes[r] + i);
                const Floats share = sigmoid(input);
                const Floats factor = scales.data == nullptr ? share : share * load(scales[r] + i);
                store(kept.units[r] + i, input * factor);
                store(kept.slopes[r] + i, (input - input * share + 1) * factor);
            }
        }
        linear(linear_at(2 * block + 1), kept.units, n, {changes_, width});
        const float* updates = changes_;
        for (int64_t i = 0; i < n * width; i += kLanes) add_to(stream.data + i, load(updates + i));
    }

    void block_backward(int64_t block, Chunk chunk, Output d_stream) const {
        const Record kept = record(block, chunk);
        const int64_t n = chunk.n_rows;
        const Output d_units = d_stream.from(kChunkRows);
        const Output dx = d_stream.from(2 * kChunkRows);
        back_through(linear_at(2 * block + 1), kept.units, d_stream, n, d_units);
        for (int64_t i = 0, size = n * width_; i < size; i += kLanes) {
            store(d_units.data + i, load(d_units.data + i) * load(kept.slopes.data + i));
        }
        back_through(linear_at(2 * block), kept.x, d_units, n, dx);
        normalise_backward(kept.x, kept.scales, dx, n, width_, d_stream);
    }

    Output hidden(Chunk chunk) const {
        return Output{floats_of(context_.batch.hidden), width_}.from(chunk.first);
    }

    // A PReLU, and the last linear layer.
    void output_forward(Chunk chunk, Input stream) const {
        const int64_t width = width_;
        const float slope = context_.weights[context_.at.slope];
        const Output units = hidden(chunk);
        for (int64_t i = 0; i < chunk.n_rows * width; i += kLanes) {
            const Floats x = load(stream.data + i);
            store(units.data + i, minimum(Floats{}, x) * slope + maximum(Floats{}, x));
        }
        const Input weights{context_.weights + context_.at.output, width};
        float* logits = floats_of(context_.batch.logits) + chunk.first * member_.n_logits;
        for (int64_t r = 0; r < chunk.n_rows; ++r) {
            for (int64_t c = 0; c < member_.n_logits; ++c) {
                *logits++ = dot(units[r], weights[c], width)[0] +
                            context_.weights[context_.at.output_biases + c];
            }
        }
    }

    void output_backward(Chunk chunk, Input d_logits, Input d_hidden, Output d_stream) const {
        const int64_t n = chunk.n_rows;
        const int64_t n_logits = member_.n_logits;
        const Output d_weights{context_.gradients + context_.at.output, width_};
        multiply(transposed(d_logits), hidden(chunk), {n_logits, n, width_}, d_weights, d_weights);
        multiply(plain(d_logits), {context_.weights + context_.at.output, width_},
                 {n, n_logits, width_}, d_hidden, d_stream);
        float* d_biases = context_.gradients + context_.at.output_biases;
        for (int64_t r = 0; r < n; ++r) {
            for (int64_t c = 0; c < n_logits; ++c) d_biases[c] += d_logits[r][c];
        }
        const float slope = context_.weights[context_.at.slope];
        const float* stream = stream_ + chunk.first * width_;
        Floats of_slope{};
        for (int64_t i = 0, size = n * width_; i < size; i += kLanes) {
            const Floats x = load(stream + i);
            const Floats change = load(d_stream.data + i);
            of_slope += minimum(Floats{}, x) * change;
            store(d_stream.data + i, x > 0 ? change : change * slope);
        }
        context_.gradients[context_.at.slope] += total(of_slope)[0];
    }

    const Context& context_;
    const XfMember& member_;
    int64_t n_rows_, d_pooled_, width_, n_kept_;
    float *pooled_, *stream_, *transposed_, *changes_, *tapes_;
};

}  // namespace

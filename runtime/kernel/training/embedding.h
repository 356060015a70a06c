// From a batch's cells to its tokens, with the mixup, and back.
//
// The work goes by strands. A strand is one vector of one token's dimensions, for a chunk's rows.

#pragma once

#include "context.h"
#include "table.h"

namespace {

constexpr int64_t kMostChunkRows = 48;

struct Strand {
    Chunk chunk;
    int64_t token, column;
};

class Embedding {
  public:
    Embedding(const Context& context, Space& space)
        : context_(context),
          member_(context.member),
          d_(member_.d_model),
          n_cells_(context.batch.n_rows + 1),
          table_size_(member_.n_numbers * kSlots * d_),
          table_(space.take(table_size_)),
          d_table_(space.take(table_size_)),
          cells_(reinterpret_cast<Cell*>(space.take(2 * context.n_features() * n_cells_))),
          levels_(reinterpret_cast<int32_t*>(space.take(member_.n_categories * n_cells_))),
          profiles_(space.take(member_.n_profiled * n_cells_ * member_.d_profile)) {}

    void start_forward() const {
        make_table(context_, table_);
        for (int64_t i = 0; i < member_.n_numbers; ++i) locate_number(i);
        for (int64_t i = 0; i < member_.n_categories; ++i) locate_category(i);
    }

    // Writes a vector for each row. `tokens` must have room for one more.
    XF_INLINE void forward(const Strand& strand, Floats* tokens) const {
        const int64_t n = strand.chunk.n_rows;
        const int64_t feature = integers_of(member_.order)[strand.token];
        if (feature < member_.n_numbers) {
            const Cell* cells = cells_ + feature * n_cells_ + strand.chunk.first;
            const float* table = table_ + strand.column;
            for (int64_t r = 0, d = d_; r <= n; ++r) {
                const Floats below = load(table + cells[r].place * d);
                tokens[r] = (load(table + cells[r].place * d + d) - below) * cells[r].value + below;
            }
        } else {
            embed_category(strand, feature, tokens);
        }
        // So far the first was the token of the row before the chunk.
        if (!context_.is_training()) {
            for (int64_t r = 0; r < n; ++r) tokens[r] = tokens[r + 1];
            return;
        }
        const Shares own(context_, strand);
        for (int64_t r = 0; r < n; ++r) tokens[r] += (tokens[r + 1] - tokens[r]) * own[r];
    }

    void start_backward() const { __builtin_memset(d_table_, 0, table_size_ * sizeof(float)); }

    // `changes` are the gradients of what `forward` wrote, and are used up.
    XF_INLINE void backward(const Strand& strand, Floats* changes) const {
        const int64_t n = strand.chunk.n_rows;
        const Shares own(context_, strand);
        Floats carried{};
        for (int64_t r = 0; r < n; ++r) {
            const Floats kept = changes[r] * own[r];
            changes[r] += carried - kept;
            carried = kept;
        }
        changes[n] = carried;
        const int64_t feature = integers_of(member_.order)[strand.token];
        if (feature >= member_.n_numbers) return category_backward(strand, feature, changes);
        const Cell* cells = cells_ + feature * n_cells_ + strand.chunk.first;
        float* sums = d_table_ + strand.column;
        for (int64_t r = 0, d = d_; r <= n; ++r) {
            const Cell cell = cells[r];
            const Floats above = changes[r] * cell.value;
            add_to(sums + cell.place * d, changes[r] - above);
            add_to(sums + cell.place * d + d, above);
        }
    }

    void finish_backward() const { table_backward(context_, d_table_); }

  private:
    // A number's slot and the fraction of the way to the next, or a category's place among all the
    // codes and its statistic. Each feature's list starts with the last row, the first's partner.
    struct Cell {
        int32_t place;
        float value;
    };

    // What each row keeps of its own token.
    struct Shares {
        Shares(const Context& context, const Strand& strand)
            : dimensions(context.noise(strand.chunk.first,
                                       context.noise_at.own_dimensions + strand.column)),
              features(context.noise(strand.chunk.first,
                                     context.noise_at.own_features + strand.token)) {}

        XF_INLINE Floats operator[](int64_t r) const { return load(dimensions[r]) * *features[r]; }

        Input dimensions, features;
    };

    int64_t row_of(int64_t cell) const { return (cell == 0 ? context_.batch.n_rows : cell) - 1; }

    bool is_known(int64_t row, int64_t category) const {
        return !context_.is_training() ||
               *context_.noise(row, context_.noise_at.known_levels + category).data != 0;
    }

    void locate_number(int64_t number) const {
        const float* positions = floats_of(context_.batch.positions) + number;
        for (int64_t i = 0; i < n_cells_; ++i) {
            float position = positions[row_of(i) * member_.n_numbers];
            position = position >= 0 && position < kKnots ? position : kKnots;
            const int64_t below = smaller(static_cast<int64_t>(position), kKnots - 1);
            cells_[number * n_cells_ + i] = {static_cast<int32_t>(number * kSlots + below),
                                             position - static_cast<float>(below)};
        }
    }

    void locate_category(int64_t category) const {
        const int32_t* starts = integers_of(member_.code_starts) + category;
        const int64_t profiled = integers_of(member_.profiled)[category];
        const int64_t width = member_.d_profile;
        for (int64_t i = 0; i < n_cells_; ++i) {
            const int64_t row = row_of(i);
            const int64_t given = row * member_.n_categories + category;
            const int32_t code = integers_of(context_.batch.codes)[given];
            const bool counts =
                is_known(row, category) && code >= 0 && code < starts[1] - starts[0];
            const int32_t place = starts[0] + (counts ? code : kUnseenCode);
            cells_[(member_.n_numbers + category) * n_cells_ + i] = {
                place, counts ? floats_of(context_.batch.statistics)[given] : 0};
            // To check every code's row at every step would take longer than the step.
            levels_[category * n_cells_ + i] = static_cast<int32_t>(smaller(
                larger(integers_of(member_.level_rows)[place], 0), member_.level_rates.size - 1));
            if (profiled < 0) continue;
            const float* profile =
                floats_of(context_.batch.profiles) + (row * member_.n_profiled + profiled) * width;
            float* kept = profiles_ + (profiled * n_cells_ + i) * width;
            for (int64_t k = 0; k < width; ++k) kept[k] = counts ? profile[k] : 0;
        }
    }

    // If the category has profiles, calls `visit` for a few of their entries at a time: with their
    // number, the place of the first one's projection among the weights, and the cells' entries.
    template <typename Visit>
    XF_INLINE void for_each_projection(const Strand& strand, int64_t category, Visit visit) const {
        constexpr int kAtOnce = 4;
        const int64_t profiled = integers_of(member_.profiled)[category];
        const int64_t width = member_.d_profile;
        for (int64_t k = 0; k < width && profiled >= 0; k += kAtOnce) {
            const int64_t start = context_.at.projections + (profiled * width + k) * d_;
            const Input entries =
                Input{profiles_, width}.from(profiled * n_cells_ + strand.chunk.first, k);
            with_count<kAtOnce>(width - k,
                                [&](auto count) { visit(count, start + strand.column, entries); });
        }
    }

    void embed_category(const Strand strand, int64_t feature, Floats* __restrict tokens) const {
        const int64_t n = strand.chunk.n_rows;
        const int64_t d = d_;
        const int64_t category = feature - member_.n_numbers;
        const Cell* cells = cells_ + feature * n_cells_ + strand.chunk.first;
        const int32_t* levels = levels_ + category * n_cells_ + strand.chunk.first;
        const Gated gated(context_, feature, strand.column);
        const Input vectors{context_.weights + context_.at.levels + strand.column, d};
        const float* rates = floats_of(member_.level_rates);
        for (int64_t r = 0; r <= n; ++r) {
            tokens[r] = gated(cells[r].value) + load(vectors[levels[r]]) * rates[levels[r]];
        }
        for (int64_t r = 0; r <= n && member_.inherited_codes.size > 0; ++r) {
            tokens[r] +=
                load(floats_of(member_.inherited_codes) + cells[r].place * d + strand.column);
        }
        for_each_projection(strand, category, [&](auto count, int64_t start, Input entries) {
            constexpr int kCount = decltype(count)::kCount;
            Floats weights[kCount];
            for (int k = 0; k < kCount; ++k) weights[k] = load(context_.weights + start + k * d);
            for (int64_t r = 0; r <= n; ++r) {
                for (int k = 0; k < kCount; ++k) tokens[r] += weights[k] * entries[r][k];
            }
        });
    }

    void category_backward(const Strand strand, int64_t feature, const Floats* changes) const {
        const int64_t n = strand.chunk.n_rows;
        const int64_t d = d_;
        const int64_t category = feature - member_.n_numbers;
        const Cell* cells = cells_ + feature * n_cells_ + strand.chunk.first;
        const int32_t* levels = levels_ + category * n_cells_ + strand.chunk.first;
        Gated gated(context_, feature, strand.column);
        const Output d_vectors{context_.gradients + context_.at.levels + strand.column, d};
        const float* rates = floats_of(member_.level_rates);
        for (int64_t r = 0; r <= n; ++r) {
            gated.backward(cells[r].value, changes[r]);
            add_to(d_vectors[levels[r]], changes[r] * rates[levels[r]]);
        }
        gated.add_sums_to(context_.gradients);
        for_each_projection(strand, category, [&](auto count, int64_t start, Input entries) {
            constexpr int kCount = decltype(count)::kCount;
            Floats sums[kCount] = {};
            for (int64_t r = 0; r <= n; ++r) {
                for (int k = 0; k < kCount; ++k) sums[k] += changes[r] * entries[r][k];
            }
            for (int k = 0; k < kCount; ++k) add_to(context_.gradients + start + k * d, sums[k]);
        });
    }

    const Context& context_;
    const XfMember& member_;
    int64_t d_, n_cells_, table_size_;
    float *table_, *d_table_;
    Cell* cells_;      // [f, n_cells]
    int32_t* levels_;  // [n_categories, n_cells]: the row of each cell's vector
    float* profiles_;  // [n_profiled, n_cells, d_profile]
};

}  // namespace

// From a block of rows to their tokens.

#pragma once

#include "../lanes.h"
#include "../layout.h"

namespace {

// Where each row's value of a feature lies: a fraction of the way from a slot to the next.
struct Place {
    Integers slot;
    Floats fraction;
};

// A column of the block. Lanes past the last row repeat it.
template <typename Vector, typename Element>
XF_INLINE Vector read_column(const XfMatrix& matrix, int64_t first_row, int n_rows,
                             int64_t column) {
    const Element* cells = static_cast<const Element*>(matrix.array.data) +
                           first_row * matrix.row_step + column * matrix.column_step;
    Vector values{};
    if (n_rows == kLanes && matrix.row_step == 1) {
        // A table has more columns than the processor can follow by itself.
        // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not go past the array
        __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(cells) + 128));
        __builtin_memcpy(&values, cells, sizeof values);
        return values;
    }
    for (int lane = 0; lane < kLanes; ++lane) {
        values[lane] = cells[(lane < n_rows ? lane : n_rows - 1) * matrix.row_step];
    }
    return values;
}

// The slot is a count of knots, so it is in range whatever they and the values are.
XF_INLINE Place locate_number(Floats x, const float* knots) {
    const Integers is_missing = x != x;  // NOLINT(misc-redundant-expression): NaN
    x = minimum(maximum(x, splat(knots[0])), splat(knots[kKnotsSize - 1]));
    Integers slot{};
#pragma GCC unroll 21
    for (int i = 1; i < kKnots; ++i) slot -= x >= knots[i];
    Floats knot{};
    Floats width{};
    for (int lane = 0; lane < kLanes; ++lane) {
        knot[lane] = knots[slot[lane]];
        width[lane] = knots[kKnots + 1 + slot[lane]];
    }
    return {is_missing ? int32_t{kKnots} + Integers{} : slot, (x - knot) / width};
}

// Writes [blocks, f] places, for `n_rows` rows from `first_row`.
inline void locate(const XfNetwork& network, const XfRows& rows, int64_t first_row, int64_t n_rows,
                   Place* places) {
    const auto* order = static_cast<const int32_t*>(network.order.data);
    const auto* starts = static_cast<const int32_t*>(network.starts.data);
    const auto* knots = static_cast<const float*>(network.knots.data);
    for (int64_t token = 0; token < network.order.size; ++token) {
        const int64_t input = order[token];
        for (int64_t row = 0; row < n_rows; row += kLanes) {
            const auto n = static_cast<int>(smaller(n_rows - row, kLanes));
            Place place{};
            if (input < network.n_numbers) {
                place = locate_number(
                    read_column<Floats, float>(rows.numbers, first_row + row, n, input),
                    knots + input * kKnotsSize);
            } else {
                const auto codes = read_column<Integers, int32_t>(rows.codes, first_row + row, n,
                                                                  input - network.n_numbers);
                const Integers is_known =
                    (codes >= 0) & (codes < starts[token + 1] - starts[token]);
                place.slot = is_known ? codes : kUnseenCode + Integers{};
            }
            places[row / kLanes * network.order.size + token] = {place.slot + starts[token],
                                                                 place.fraction};
        }
    }
}

// Some dimensions of the embedding table's entries.
struct Part {
    const float* table;   // from the first of them
    const float* biases;  // to add to them
    int64_t d_entry, width;
};

// Interpolates each row's entry, multiplies it by the row's scale, and adds the biases. An entry is
// contiguous and a token is not, so the rows are transposed on the way.
XF_APART inline void look_up(const Part part, const Place& place, Floats scale, Group* tokens,
                             int t) {
    float shares[2][kLanes];
    const Floats both[] = {scale - scale * place.fraction, scale * place.fraction};
    __builtin_memcpy(shares, both, sizeof shares);
    int64_t entries[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
        entries[lane] = opaque(int64_t{place.slot[lane]}) * part.d_entry;
    }
    for (int64_t first = 0; first < part.width; first += kLanes) {
        const float* below = opaque(part.table + first);
        const float* above = opaque(below + part.d_entry);
        const auto* share = opaque(shares);
        const Floats biases = load(part.biases + first);
        Floats rows[kLanes];
#pragma GCC unroll 16
        for (int lane = 0; lane < kLanes; ++lane) {
            rows[lane] = load(below + entries[lane]) * share[0][lane] + biases;
            rows[lane] += load(above + entries[lane]) * share[1][lane];
        }
        transpose(rows);
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) tokens[first + i].token[t] = rows[transposed_place(i)];
    }
}

// Fetches the entries that the next tokens will need, a few at each call. The tables outgrow the
// nearer caches, and asking for all at once would stall as long as missing them does.
class Prefetcher {
  public:
    Prefetcher(const float* table, int64_t d_entry, const Place* places, int64_t n_tokens,
               int64_t n_calls)
        : table_(table),
          places_(places),
          d_entry_(d_entry),
          end_(n_tokens * kLanes),
          step_(round_up(end_, n_calls) / n_calls) {}

    XF_INLINE void operator()() {
        for (const int64_t last = next_ + step_; next_ < last && next_ < end_; ++next_) {
            const float* entry = table_ + places_[next_ / kLanes].slot[next_ % kLanes] * d_entry_;
            for (int64_t i = 0; i < d_entry_; i += kCacheLine) {
                __builtin_prefetch(entry + i);
                __builtin_prefetch(entry + d_entry_ + i);
            }
        }
    }

  private:
    const float* table_;
    const Place* places_;
    int64_t d_entry_, end_, step_;
    int64_t next_ = 0;
};

}  // namespace

// Scoring the points of a walk, for explanations. Each point differs from the last in a few tokens.
//
// A trailing token's change is a subtraction from the pooled sums. The layers run again only when a
// leading token changes, and a point in which nothing changes is not scored again.

#pragma once

#include "predict.h"
#include "scratch.h"

namespace {

static_assert(kMostSources <= kStripRows);

// One row's Place, and the row among the sources that it is from.
struct Spot {
    int32_t slot;
    float fraction;
    int32_t source;
};

// The scratch space that a walk needs beyond scoring's. A *stop* is a point that must be scored,
// and a *state* is a choice of the leading tokens. A strip holds up to kStripRows of each.
struct Trail {
    Place* sources;   // [a strip's blocks, f]
    Place* states;    // the same, of which only the leading tokens' are written
    Spot* spots;      // [f]: the tokens at the present point
    float* running;   // [n_members, d_sums]: their trailing sums
    float* trailing;  // [n_members, stops, d_sums]
    float* leading;   // [states, d_sums]: one member's
    float* numbers;   // [n_numbers, stops]: only those that the link needs are written
    float* outputs;   // [stops, n_outputs]
    int32_t* state_of_stop;
    int32_t* first_point_of_stop;  // and one more, for the end
};

template <typename Take>
void for_each_part(const XfNetwork& network, const Layout& at, Trail& trail, Take take) {
    const int64_t d_sums = network.n_pools * at.d_embedding;
    take(trail.sources, kStripRows / kLanes * at.n_features);
    take(trail.states, kStripRows / kLanes * at.n_features);
    take(trail.spots, at.n_features);
    take(trail.running, network.n_members * d_sums);
    take(trail.trailing, network.n_members * kStripRows * d_sums);
    take(trail.leading, kStripRows * d_sums);
    take(trail.numbers, kStripRows * network.n_numbers);
    take(trail.outputs, kStripRows * network.n_outputs);
    take(trail.state_of_stop, kStripRows);
    take(trail.first_point_of_stop, kStripRows + 1);
}

inline int64_t walk_scratch_size(const XfNetwork& network) {
    return size_of<Scratch>(network) + size_of<Trail>(network);
}

class Walker {
  public:
    Walker(const XfNetwork& network, const XfRows& rows, const XfWalk& walk, float* space)
        : network_(network),
          rows_(rows),
          walk_(walk),
          at_(lay_out(network)),
          d_sums_(network.n_pools * at_.d_embedding),
          scratch_(share_out<Scratch>(network, at_, space)),
          trail_(share_out<Trail>(network, at_, space + size_of<Scratch>(network))) {}

    // Takes the walk among the sources of one group of rows.
    void run(int64_t group) {
        first_source_ = group * walk_.n_sources;
        outputs_ =
            static_cast<float*>(rows_.outputs.data) + group * walk_.ends.size * network_.n_outputs;
        locate(network_, rows_, first_source_, walk_.n_sources, trail_.sources);
        start();
        const auto* tokens = static_cast<const int32_t*>(walk_.tokens.data);
        const auto* sources = static_cast<const int32_t*>(walk_.sources.data);
        const auto* ends = static_cast<const int32_t*>(walk_.ends.data);
        for (int64_t point = 0, i = 0; point < walk_.ends.size; ++point) {
            if (n_stops_ == kStripRows) score_strip(point);
            for (; i < ends[point]; ++i) move(tokens[i], sources[i]);
            if (has_moved_ || n_stops_ == 0) add_stop(point);
        }
        score_strip(walk_.ends.size);
    }

  private:
    Pass pass_of(int64_t member) const {
        const auto* weights = static_cast<const float*>(network_.weights.data);
        return {network_, at_, scratch_, weights + member * at_.member_size};
    }

    Spot spot_of(int64_t token, int32_t source) const {
        const Place& place = trail_.sources[source / kLanes * at_.n_features + token];
        return {lane_of<int32_t>(place.slot, source % kLanes),
                lane_of<float>(place.fraction, source % kLanes), source};
    }

    void start() {
        for (int64_t i = 0; i < network_.n_members * d_sums_; ++i) trail_.running[i] = 0;
        for (int64_t token = 0; token < at_.n_features; ++token) {
            trail_.spots[token] = spot_of(token, 0);
            if (token >= network_.n_leading) add_token(token, trail_.spots[token], 1);
        }
    }

    void add_token(int64_t token, Spot spot, float sign) {
        const int64_t d = at_.d_embedding;
        for (int64_t member = 0; member < network_.n_members; ++member) {
            const float* weights = pass_of(member).weights;
            const float* entry = weights + at_.trailing + (spot.slot - at_.n_leading_slots) * d;
            const float* pools = weights + at_.pools + token * d_sums_;
            float* sums = trail_.running + member * d_sums_;
            for (int64_t i = 0; i < d; i += kLanes) {
                const Floats below = load(entry + i);
                const Floats value = ((load(entry + d + i) - below) * spot.fraction + below) * sign;
                for (int64_t j = i; j < d_sums_; j += d)
                    store(sums + j, value * load(pools + j) + load(sums + j));
            }
        }
    }

    void move(int64_t token, int32_t source) {
        const Spot from = trail_.spots[token];
        const Spot to = spot_of(token, source);
        trail_.spots[token] = to;
        // Beyond its last knot a number stays in one place, but the link may still read it.
        has_moved_ |= is_read_by_link(token);
        if (from.slot == to.slot && from.fraction == to.fraction) return;
        has_moved_ = true;
        if (token < network_.n_leading) {
            has_new_state_ = true;
        } else {
            add_token(token, from, -1);
            add_token(token, to, 1);
        }
    }

    bool is_read_by_link(int64_t token) const {
        const int64_t input = static_cast<const int32_t*>(network_.order.data)[token];
        for (int64_t i = 0; i < network_.n_linear; ++i) {
            if (static_cast<const int32_t*>(network_.linear.data)[i] == input) return true;
        }
        return input == network_.exposure;
    }

    // Writes some of the present tokens as a row of `places`. The first row of a block fills it.
    void write_places(Place* places, int64_t row, int64_t first_token, int64_t end) const {
        for (int64_t token = first_token; token < end; ++token) {
            const Spot spot = trail_.spots[token];
            Place& place = places[row / kLanes * at_.n_features + token];
            if (row % kLanes == 0) place = {spot.slot + Integers{}, splat(spot.fraction)};
            place.slot[row % kLanes] = spot.slot;
            place.fraction[row % kLanes] = spot.fraction;
        }
    }

    void add_stop(int64_t point) {
        const int64_t f = at_.n_features;
        if (has_new_state_ || n_states_ == 0) {
            write_places(trail_.states, n_states_++, 0, network_.n_leading);
        }
        write_places(scratch_.places, n_stops_, f - network_.n_monotone, f);
        for (int64_t member = 0; member < network_.n_members; ++member) {
            float* sums = trail_.trailing + (member * kStripRows + n_stops_) * d_sums_;
            const float* running = trail_.running + member * d_sums_;
            for (int64_t i = 0; i < d_sums_; i += kLanes) store(sums + i, load(running + i));
        }
        if (network_.n_linear > 0 || network_.exposure >= 0) write_numbers();
        trail_.state_of_stop[n_stops_] = static_cast<int32_t>(n_states_ - 1);
        trail_.first_point_of_stop[n_stops_++] = static_cast<int32_t>(point);
        has_moved_ = has_new_state_ = false;
    }

    void write_numbers() const {
        const XfMatrix& numbers = rows_.numbers;
        for (int64_t token = 0; token < at_.n_features; ++token) {
            const int64_t input = static_cast<const int32_t*>(network_.order.data)[token];
            if (!is_read_by_link(token)) continue;
            const int64_t row = first_source_ + trail_.spots[token].source;
            trail_.numbers[input * kStripRows + n_stops_] = static_cast<const float*>(
                numbers.array.data)[row * numbers.row_step + input * numbers.column_step];
        }
    }

    // Writes the pooled sums of each state's leading tokens, a state to a row.
    template <typename Precision>
    void sum_leading(const Pass& pass) const {
        const int64_t d = network_.d_model;
        for (int64_t first = 0; first < n_states_; first += kGroupRows) {
            const int64_t n = smaller(n_states_ - first, kGroupRows);
            for (int64_t i = 0; i < network_.n_pools * d + kCacheLine; ++i) scratch_.pooled[i] = {};
            add_leading<Precision>(pass, trail_.states + first / kLanes * at_.n_features, n);
            for (int64_t row = 0; row < n; row += kLanes) {
                for (int64_t i = 0; i < d_sums_; i += kLanes) {
                    const int64_t in_pool = i % at_.d_embedding;
                    const Group* pooled = scratch_.pooled + i / at_.d_embedding * d + in_pool;
                    Floats block[kLanes];
                    for (int j = 0; j < kLanes; ++j) block[j] = pooled[j].token[row / kLanes];
                    transpose(block);
                    float* sums = trail_.leading + (first + row) * d_sums_ + i;
                    for (int r = 0; r < kLanes; ++r)
                        store(sums + r * d_sums_, block[transposed_place(r)]);
                }
            }
        }
    }

    template <typename Precision>
    void add_member(int64_t member) const {
        const Pass pass = pass_of(member);
        sum_leading<Precision>(pass);
        for (int64_t first = 0; first < n_stops_; first += kGroupRows) {
            const int64_t n = smaller(n_stops_ - first, kGroupRows);
            for (int64_t row = 0; row < n; ++row) {
                const float* sums = trail_.trailing + (member * kStripRows + first + row) * d_sums_;
                const float* leading = trail_.leading + trail_.state_of_stop[first + row] * d_sums_;
                for (int64_t i = 0; i < d_sums_; i += kLanes)
                    store(scratch_.sums + row * d_sums_ + i, load(sums + i) + load(leading + i));
            }
            load_pools(pass, 0, n);
            finish_member<Precision>(pass, first, n);
        }
    }

    // Scores the stops, and writes the outputs of their points, which end at `end`.
    void score_strip(int64_t end) {
        const int64_t width = network_.n_outputs;
        clear_logits(network_, scratch_, n_stops_);
        for (int64_t member = 0; member < network_.n_members; ++member) {
            with_precision(network_, [&](auto kind) { add_member<decltype(kind)>(member); });
        }
        const XfRows stops{n_stops_, {{trail_.numbers, 0}, 1, kStripRows}, {}, {trail_.outputs, 0}};
        finish_strip(network_, stops, 0, n_stops_, scratch_);
        int32_t* points = trail_.first_point_of_stop;
        points[n_stops_] = static_cast<int32_t>(end);
        for (int64_t stop = 0; stop < n_stops_; ++stop) {
            for (int64_t point = points[stop]; point < points[stop + 1]; ++point) {
                for (int64_t i = 0; i < width; ++i)
                    outputs_[point * width + i] = trail_.outputs[stop * width + i];
            }
        }
        n_stops_ = n_states_ = 0;
    }

    const XfNetwork& network_;
    const XfRows& rows_;
    const XfWalk& walk_;
    const Layout at_;
    const int64_t d_sums_;
    const Scratch scratch_;
    const Trail trail_;
    int64_t first_source_ = 0, n_stops_ = 0, n_states_ = 0;
    float* outputs_ = nullptr;
    bool has_moved_ = false, has_new_state_ = false;
};

inline void take_walks(const XfNetwork& network, const XfRows& rows, const XfWalk& walk,
                       float* space) {
    Walker walker(network, rows, walk, space);
    for (int64_t group = 0; group < rows.n_rows / walk.n_sources; ++group) walker.run(group);
}

}  // namespace

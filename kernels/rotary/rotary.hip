// Rotates each pair (a, b) of a head's columns by its token's angle: (a cos - b sin, b cos + a sin), in
// place.
//
// A thread owns both elements of its pairs, so no thread reads what another writes, and it uses the same cos
// and sin for all of its heads. The heads of k are numbered after those of q.
#include "tile/tile.hpp"

using namespace tile;

template <class C>
struct Rotary {
    using X = typename C::X;
    using Angle = typename C::Angle;

    static constexpr Cache load_hint = C::stream_loads ? Cache::stream : Cache::keep;
    static constexpr Cache store_hint = C::stream_stores ? Cache::stream : Cache::keep;
    // Whether a and b take an access each, or lie side by side in one.
    static constexpr bool apart = !C::interleaved || C::vector == 1;
    static constexpr int accesses = apart ? 2 : 1, pairs = C::vector * accesses / 2;
    static constexpr int lanes = C::thread_per_block_dim, head_threads = C::thread_per_block_head;
    static constexpr int token_threads = C::thread_per_block_token;
    // A row of the tile is one head of one token.
    using D =
        Distribution<token_threads * head_threads, lanes, C::repeat_token * C::repeat_head, 1, C::vector>;
    using Heads = GatherWindow<X, D>;

    struct Arguments {
        X *q, *k;
        const Angle *cos, *sin;
        const typename C::Position* positions;
        i64 tokens, heads, kv_heads, rotary_dim;
        i64 q_head_stride, k_head_stride, q_stride, k_stride, table_stride;
        i64 head_blocks;  // blocks that share a token
    };

    struct Angles { Vector<Angle, pairs> cos, sin; };

    // What a thread holds of one head.
    struct Pairs {
        Vector<X, C::vector> part[accesses];

        static TILE_DEVICE Pairs load(const Heads& heads, int r, int partner) {
            Pairs loaded;
            sweep_span<accesses>(
                [&](int p) { loaded.part[p] = heads.template load<load_hint>(r, p * partner); });
            return loaded;
        }

        TILE_DEVICE void store(const Heads& heads, int r, int partner) const {
            sweep_span<accesses>([&](int p) { heads.template store<store_hint>(r, p * partner, part[p]); });
        }

        TILE_DEVICE Pairs rotated(const Angles& by) const {
            constexpr int last = accesses - 1;
            Vector<float, C::vector> wide[accesses];
            sweep_span<pairs>([&](int i) {
                const int at_a = apart ? i : 2 * i, at_b = apart ? i : 2 * i + 1;
                const float a = to_float(part[0][at_a]), b = to_float(part[last][at_b]);
                const float cos = to_float(by.cos[i]), sin = to_float(by.sin[i]);
                wide[0].set(at_a, fma(a, cos, -b * sin));
                wide[last].set(at_b, fma(b, cos, a * sin));
            });
            Pairs result;
            sweep_span<accesses>([&](int p) { result.part[p] = narrow<X>(wide[p]); });
            return result;
        }
    };

    // The tokens and heads of one thread. Neighbouring blocks take neighbouring heads, as they lie in memory.
    struct ThreadCoord {
        i64 first_token;
        int first_head;

        static TILE_DEVICE ThreadCoord of(const Arguments& a) {
            const u32 block = u32(block_id()), across = u32(a.head_blocks), row = D::thread_m();
            return {i64(block / across) * (token_threads * C::repeat_token) + row / head_threads,
                    int(block % across * (head_threads * C::repeat_head) + row % head_threads)};
        }

        TILE_DEVICE bool has_token(const Arguments& a, int t) const {
            return first_token + t * token_threads < a.tokens;
        }
        TILE_DEVICE bool has_head(const Arguments& a, int h) const {
            return first_head + h * head_threads < int(a.heads + a.kv_heads);
        }

        // Past the end, a thread repeats its first token or head, and so stores the same result twice. With a
        // branch instead, the compiler would delay the later loads until the first store is done.
        TILE_DEVICE i64 token(const Arguments& a, int t) const {
            return first_token + (t && has_token(a, t) ? t * token_threads : 0);
        }
        TILE_DEVICE X* address(const Arguments& a, int t, int h) const {
            const int head = first_head + (h && has_head(a, h) ? h * head_threads : 0), heads = int(a.heads);
            X *of_q = a.q + token(a, t) * a.q_stride, *of_k = a.k + token(a, t) * a.k_stride;
            const u32 stride = head < heads ? u32(a.q_head_stride) : u32(a.k_head_stride);
            return (head < heads ? of_q : of_k) + u32(head < heads ? head : head - heads) * stride;
        }
    };

    static TILE_DEVICE void run(const Arguments& a) {
        const ThreadCoord coord = ThreadCoord::of(a);
        const int half = int(a.rotary_dim) / 2;
        const int pair = (int(block_id<1>()) * lanes + D::thread_n()) * pairs;
        if (pair >= half || !coord.has_token(a, 0) || !coord.has_head(a, 0)) return;
        const int col = C::interleaved ? 2 * pair : pair, partner = C::interleaved ? 1 : half;

        i64 position[C::repeat_token];
        sweep_span<C::repeat_token>([&](int t) { position[t] = a.positions[coord.token(a, t)]; });
        // Load the heads before the angles, whose addresses have to wait for the positions.
        const Heads heads = gather_window<D>(
            [&](int r) { return coord.address(a, r / C::repeat_head, r % C::repeat_head) + col; });
        Pairs x[D::rows];
        sweep_span<D::rows>([&](int r) { x[r] = Pairs::load(heads, r, partner); });
        Angles angles[C::repeat_token];
        sweep_span<C::repeat_token>([&](int t) {
            const i64 at = position[t] * a.table_stride + pair;
            angles[t] = {Vector<Angle, pairs>::load(a.cos + at), Vector<Angle, pairs>::load(a.sin + at)};
        });

        sweep_span<D::rows>(
            [&](int r) { x[r].rotated(angles[r / C::repeat_head]).store(heads, r, partner); });
    }
};

template <class C>
TILE_DEVICE void rotary(const typename Rotary<C>::Arguments& a) {
    Rotary<C>::run(a);
}

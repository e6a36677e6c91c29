"""benchmarks/mutants.py changes code and nothing else, and names each change by its text."""

from benchmarks.mutation.generate import mutants_of, shuffled

SOURCE = """\
// A comment has no mutants: a + b < 3.
template <class C, int N = 2>
TILE_DEVICE void kernel(const Arguments<C>& a) {
    float held[N];
    const int row = thread_id();
    if (row < a.rows) store(held[row],
                            0x1p-64f * a.scale);
    block_sync();
    block_sync();
}
"""


def test_each_kind_of_change_is_made_once_under_a_name_that_outlasts_other_edits():
    mutants = mutants_of("k.hip", SOURCE)
    assert sorted((m.kind, m.name.removeprefix("k.hip: ")) for m in mutants) == [
        ("barrier", "0x1p-64f * a.scale); {{block_sync(); => ;}}"),
        ("barrier", "block_sync(); {{block_sync(); => ;}}"),
        ("bound", "if (row {{< => <=}} a.rows) store(held[row],"),
        ("index", "const int row = {{thread_id() => (thread_id() + 1)}};"),
        ("index", "if (row < a.rows) store(held[row{{] => + 1]}},"),
        ("operator", "0x1p-64f {{* => +}} a.scale);"),
        ("statement", "{{if (row < a.rows) store(held[row], 0x1p-64f * a.scale); => ;}}"),
        ("type", "const {{int => short}} row = thread_id();"),
    ]
    assert SOURCE.replace("row < a.rows", "row <= a.rows") in [m.source for m in mutants]

    order = [m.name for m in shuffled(mutants, seed=0)]
    edited = mutants_of("k.hip", "int added = 1;\n" + SOURCE)
    assert [m.name for m in shuffled(edited, seed=0) if "added" not in m.name] == order
    assert [m.name for m in shuffled(mutants, seed=1)] != order

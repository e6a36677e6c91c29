"""Counts the model configs that `--model` reads with nothing assumed, and says why it does not read the rest.

Usage: python benchmarks/model_configs.py [FOLDER] [--verbose]

It counts each `*config.json` in FOLDER, and then, if transformers is installed, the default config of each of
its model types that has experts. It needs no GPU.
"""

import argparse
import importlib.util
import re
import tempfile
from collections import Counter
from pathlib import Path

from cktune import InputError
from cktune.operators.registry import BUILT_IN, find_operator
from cktune.workloads.models.select import select_for_model
from cktune.workloads.selection import Selection, assumptions

READ, LACKED_FORMAT = "read with nothing assumed", "read with nothing assumed, in a format that we lack"


def outcome(file: Path, selections: list[Selection]) -> tuple[str, list[str], list[str]]:
    """Returns the kind of outcome, the reasons for it, and all that a run prints."""
    try:
        found = select_for_model(selections, file, ["1"], 1, named=False)
    except InputError as error:
        return "stopped", [str(error).removeprefix(f"{file}: ")], []
    if assumed := assumptions(found.selections):
        return "read with assumptions", assumed, found.lines
    if left_out := [line for line in found.lines if re.search(" is left out: |layers are left out", line)]:
        if all(re.search("lacks the (experts' )?format", line) for line in left_out):
            return LACKED_FORMAT, [], found.lines
        return "read with nothing assumed, and an operator left out", left_out, found.lines
    return READ, [], found.lines


def count(title: str, files: list[Path], verbose: bool) -> None:
    selections = [Selection(find_operator(name)) for name in BUILT_IN]
    kinds: Counter[str] = Counter()
    for file in files:
        kind, reasons, lines = outcome(file, selections)
        kinds[kind] += 1
        if verbose or reasons:
            print(f"{file.name}: {kind}", *(lines[1:] if verbose and lines else reasons), sep="\n    ")
    print(f"{title}: {len(files)} configs", *(f"{n:4} {kind}" for kind, n in kinds.most_common()), sep="\n")


def write_default_configs(folder: Path) -> list[Path]:
    """Writes the default config of each of transformers' model types, if it gives a number of experts."""
    import transformers

    transformers.logging.set_verbosity_error()
    for name, config in transformers.CONFIG_MAPPING.items():
        # Some configs cannot be made without arguments, further packages or a download.
        if re.search("expert|text_config|ffn_config|thinker", " ".join(config.__dataclass_fields__)):
            try:
                text = config().to_json_string(use_diff=False)
            except Exception:
                continue
            if re.search(r'"\w*experts?\w*": [1-9\[]', text):
                (folder / f"{name}.json").write_text(text)
    return sorted(folder.iterdir())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--verbose", action="store_true", help="print what is derived from every config")
    arguments = parser.parse_args()
    if arguments.folder:
        files = sorted(arguments.folder.rglob("*config.json"))
        count(str(arguments.folder), [f for f in files if "quant_config" not in f.name], arguments.verbose)
    if importlib.util.find_spec("transformers"):
        with tempfile.TemporaryDirectory() as folder:
            count("transformers' defaults", write_default_configs(Path(folder)), arguments.verbose)


if __name__ == "__main__":
    main()

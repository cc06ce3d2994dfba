"""Records what Paddle computes: python record.py CACHE_FOLDER SET

Run it with each Paddle (1.8.5 needs Python 3.7). It builds a program for each line of the lists
in cases/SET, and writes ../recordings/SET<major>.tar.xz. Cases that are in the cache are not run
again. A case may call the functions of variables.py, programs.py and cases/SET/*.py.
"""

import hashlib
import itertools
import json
import os
import re
import runpy
import sys
import tarfile
import warnings
from pathlib import Path

import numpy as np
import paddle
import programs
import variables
from variables import MAJOR, fluid

HERE = Path(__file__).resolve().parent
FORMAT = 1


def case_texts(lists):
    """`{a|b}` stands for each choice in turn. `@1,2` in front names the versions of Paddle."""
    for file in sorted(lists.glob("fluid_*.txt" if MAJOR == 1 else "api_*.txt")):
        for line in file.read_text().splitlines():
            versions, text = re.fullmatch(r"(?:@(\S+) )?(.*)", line).groups()
            if text and not text.startswith("#") and str(MAJOR) in (versions or "123"):
                parts = [part.split("|") for part in re.split(r"\{([^{}]*\|[^{}]*)\}", text)]
                yield from map("".join, itertools.product(*parts))


def build(text, names):
    """Returns the results, and whether the program trains."""
    results = eval(text, names)
    return list(results) if isinstance(results, (list, tuple)) else [results], variables.TRAINED


def save(folder, results, trains, executor):
    main = fluid.default_main_program()
    feeds = [feed.variable for feed in variables.FEEDS]
    if callable(results[0]):  # the case saves its own program
        results[0](str(folder / "model"), feeds)
    elif trains:
        (folder / "__model__").write_bytes(main.desc.serialize_to_string())
        (fluid.io if MAJOR == 1 else paddle.distributed.io).save_persistables(executor, str(folder))
    elif MAJOR == 1:
        # It can't save a result that holds truth values.
        results = [v.astype("int32") if "BOOL" in str(v.dtype) else v for v in results]
        fluid.io.save_inference_model(str(folder), [v.name for v in feeds], results, executor)
    else:
        fluid.save_inference_model(str(folder / "model"), feeds, results, executor)


def drop_call_stacks(file):
    """They hold the author's paths."""
    program = fluid.Program.parse_from_string(file.read_bytes())
    for operator in (op for block in program.blocks for op in block.ops):
        operator.desc.remove_attr("op_callstack")
    file.write_bytes(program.desc.serialize_to_string())


def load(folder, executor):
    if MAJOR == 1:
        return fluid.io.load_inference_model(str(folder), executor)
    return fluid.load_inference_model(str(folder / "model"), executor)


def run(executor, program, fetches, number):
    """Inputs go by name and results by place, each with its offsets."""
    arrays, feed = {}, {}
    for each in variables.FEEDS:
        name, (array, offsets) = each.variable.name, each.make(number)
        arrays["in/" + name] = feed[name] = array
        if offsets:
            feed[name] = fluid.LoDTensor()
            feed[name].set(array, fluid.CPUPlace())
            feed[name].set_lod(offsets)
        for level, numbers in enumerate(offsets):
            arrays[f"in/{name}.lod{level}"] = np.array(numbers, "int64")
    for place, result in enumerate(executor.run(program, feed, fetches, return_numpy=False)):
        arrays[f"out/{place}"] = np.array(result)
        for level, numbers in enumerate(result.lod()):
            arrays[f"out/{place}.lod{level}"] = np.array(numbers, "int64")
    return arrays


def state(program):
    stored = (v.name for v in program.list_vars() if v.persistable and "feed" not in v.name)
    return {name: np.array(fluid.global_scope().find_var(name).get_tensor()) for name in stored}


def record(text, names, folder):
    results, trains = build(text, names)
    executor, program = fluid.Executor(paddle.fluid.CPUPlace() if MAJOR == 1 else "cpu"), None
    executor.run(fluid.default_startup_program())
    save(folder, results, trains, executor)
    for file in (*folder.glob("__model__"), *folder.glob("*.pdmodel")):
        drop_call_stacks(file)
    if trains:
        program = fluid.default_main_program()
        start = state(program)
    else:
        program, _, results = load(folder, executor)
    for number in range(variables.run_count()):
        arrays = run(executor, program, results, number)
        if trains:
            changed = (item for item in state(program).items() if item[0] in start)
            arrays.update(("state/" + k, v) for k, v in changed if (v != start[k]).any())
        np.savez(str(folder / f"run_{number}.npz"), **arrays)


def record_apart(text, names, folder):
    """In a process of its own, since Paddle crashes on some empty sequences."""
    folder.mkdir(parents=True)
    child = os.fork()
    if child == 0:
        try:
            record(text, names, folder)
        except Exception as error:
            print("Paddle rejects", text, " ".join(str(error).split())[-250:], flush=True)
        os._exit(0)
    os.waitpid(child, 0)


def anonymous(entry):
    entry.mtime = entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return None if entry.name.endswith(".info") else entry


def main(cache, name):
    warnings.simplefilter("ignore")
    lists, cases = HERE / "cases" / name, {}
    names = dict(vars(programs), **vars(variables))
    for file in sorted(lists.glob("*.py")):
        names.update(runpy.run_path(str(file)))
    for text in case_texts(lists):
        folder = cache / hashlib.sha256(text.encode()).hexdigest()[:10]
        if not folder.exists():
            record_apart(text, names, folder)
        if (folder / "run_0.npz").exists():
            cases[folder.name] = text
    index = {"version": FORMAT, "paddle": paddle.__version__, "cases": cases}
    target = HERE.parent / "recordings" / f"{name}{MAJOR}"
    target.with_suffix(".json").write_text(json.dumps(index, indent=0) + "\n")
    with tarfile.open(str(target) + ".tar.xz", "w:xz") as archive:
        for key in cases:
            archive.add(str(cache / key), key, filter=anonymous)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])

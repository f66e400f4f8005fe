"""Our SPIR-V agrees with the grammar, the validator and the assembler."""

import json
import struct
import subprocess
from dataclasses import replace

import kernel_set
import numpy as np
import pytest
from checkers import include_file, spirv_complaints, tool
from kernel_set import KERNELS, TYPICAL

from tinygrad import Context, Tensor
from tinygrad.codegen.render import spirv_module
from tinygrad.runtime.registry import runtime_for

MODES = tuple((m, w) for m in ("SignedZeroInfNanPreserve", "DenormPreserve") for w in (32, 64))
FULL = replace(TYPICAL, float_modes=MODES)
KINDS = {"MemoryAccess", "ExecutionModel", "MemoryModel", "AddressingModel", "ExecutionMode"}
KINDS |= {"StorageClass", "Decoration", "BuiltIn", "LoopControl", "FunctionControl"}


def grammar(name):
    return json.loads(include_file(f"spirv/unified1/{name}.json", "spirv-headers").read_text())


def enumerants(kinds):
    tables = (t for t in grammar("spirv.core.grammar")["operand_kinds"] if t["kind"] in kinds)
    return {(e["enumerant"], int(str(e["value"]), 0)) for t in tables for e in t["enumerants"]}


def opcodes(name):
    return {(i["opname"], i["opcode"]) for i in grammar(name)["instructions"]}


def through(program, data, *options):
    command = [tool(program, "spirv-tools"), *options, "-o", "-", "-"]
    done = subprocess.run(command, input=data, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def renumbered(text):
    """Assembling numbers the ids in the order in which they appear."""
    return through("spirv-as", text, "--target-env", "vulkan1.2")


def test_the_tables_match_the_grammar():
    ours = {(f"Op{name}", number) for name, number in spirv_module.OPCODES.items()}
    assert ours <= opcodes("spirv.core.grammar")
    assert set(spirv_module.CAPABILITIES.items()) <= enumerants({"Capability"})
    others = enumerants(KINDS) | opcodes("extinst.glsl.std.450.grammar")
    assert set(spirv_module._ENUMERANTS.items()) <= others


@pytest.mark.parametrize("name", KERNELS)
def test_a_module_is_valid_and_its_text_says_what_its_words_do(name):
    for source in kernel_set.sources(name, "spirv", FULL):
        assert spirv_complaints(source.words) == ""
        assert renumbered(source.text.encode()) == renumbered(through("spirv-dis", source.words))


def test_a_broken_module_is_caught_on_its_way_to_the_driver(vulkan):
    tool("spirv-val", "spirv-tools")
    (source,) = kernel_set.sources("short rows", "spirv", TYPICAL)
    function_end = struct.pack("<I", 1 << 16 | spirv_module.OPCODES["FunctionEnd"])
    with pytest.raises(AssertionError, match="OpFunctionEnd"):
        runtime_for(vulkan).load(source.words.removesuffix(function_end), source.name)


def test_debug_4_shows_the_assembly(vulkan, capsys):
    with Context(DEBUG=4):
        Tensor(np.ones(977, np.float32)).sqrt().realize()
    assert "OpEntryPoint GLCompute %map_977" in capsys.readouterr().err

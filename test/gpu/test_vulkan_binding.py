"""The ctypes binding matches vulkan.h, as judged by the C compiler."""

import ctypes
import os
import re
import subprocess

import pytest
from checkers import include_file, tool

from tinygrad.runtime.vulkan import api
from tinygrad.runtime.vulkan.structs import STRUCTS

POINTERS = ("VkInstance", "VkPhysicalDevice", "VkDevice", "VkQueue", "VkCommandBuffer")
# Whether a C type suits a letter of a signature.
SUITS = {
    "q": "sizeof({0}) == 8",
    "i": "sizeof({0}) == 4 && !SAME({0}, float)",
    "z": "SAME({0}, size_t)",
    "r": "SAME({0}, VkResult)",
    "v": "SAME({0}, void)",
}


@pytest.fixture(scope="module")
def header():
    return include_file("vulkan/vulkan_core.h", "libvulkan-dev")


def false_claims(header, claims):
    """Each claim is a constant expression in C."""
    lines = ["#include <stddef.h>", "#include <vulkan/vulkan.h>"]
    lines += ["#define SAME __builtin_types_compatible_p"]
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims]
    command = [os.environ.get("CC") or tool("cc", "gcc"), "-fsyntax-only", "-w", "-xc", "-"]
    command.append(f"-I{header.parents[1]}")
    done = subprocess.run(
        command, input="\n".join(lines), capture_output=True, text=True, check=False
    )
    return done.stderr if done.returncode else ""


def test_a_false_claim_is_caught(header):
    assert "VkBufferCopy" in false_claims(header, ["sizeof(VkBufferCopy) == 23"])


def test_structures_have_the_headers_layout(header):
    claims = []
    for name, kind in STRUCTS.items():
        claims.append(f"sizeof(Vk{name}) == {ctypes.sizeof(kind)}")
        for label in (label for label, _ in kind._fields_ if not label.startswith("_")):
            field = getattr(kind, label)
            claims.append(f"offsetof(Vk{name}, {label}) == {field.offset}")
            claims.append(f"sizeof(((Vk{name} *)0)->{label}) == {field.size}")
    assert false_claims(header, claims) == ""


def test_constants_have_the_headers_values(header):
    claims = [f"VK_{name} == {int(value)}" for name, value in api.Vk.__members__.items()]
    claims += [f"VK_API_VERSION_1_{n} == {getattr(api, f'API_VERSION_1_{n}')}" for n in (2, 3)]
    spellings = re.findall(r"VK_STRUCTURE_TYPE_(\w+) =", header.read_text())
    by_letters = {spelling.replace("_", ""): spelling for spelling in spellings}
    claims += [
        f"VK_STRUCTURE_TYPE_{by_letters[name.upper()]} == {kind.structure_type}"
        for name, kind in STRUCTS.items()
        if kind.structure_type is not None
    ]
    assert false_claims(header, claims) == ""


def test_functions_have_the_headers_signatures(header):
    pattern = r"typedef (\w+) \(VKAPI_PTR \*PFN_vk(\w+)\)\((.*?)\);"
    declared = {
        name: [result, *(part.rpartition(" ")[0] for part in parameters.split(","))]
        for result, name, parameters in re.findall(pattern, header.read_text())
    }
    claims = []
    for name, signature in api.SIGNATURES.items():
        for letter, kind in zip(signature.replace(" ", ""), declared[name], strict=True):
            assert (letter == "p") == ("*" in kind or kind.strip() in POINTERS), (name, kind)
            claims += [SUITS[letter].format(kind)] if letter != "p" else []
    assert false_claims(header, claims) == ""

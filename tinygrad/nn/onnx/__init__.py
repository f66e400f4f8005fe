"""Run, fine-tune and export models in the ONNX format. Loading one needs the `onnx` package.

file -> reading -> converting -> hosting, simplifying, fusing -> planning -> running
"""

from tinygrad.nn.onnx.graph import ValueInfo
from tinygrad.nn.onnx.runner import OnnxRunner

__all__ = ["OnnxRunner", "ValueInfo"]

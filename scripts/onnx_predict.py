"""The benchmark's peer with its encoder in ONNX Runtime, in float32 or in int8."""

import tempfile
from pathlib import Path

import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic
from torch_predict import TorchClassifier

from tfc_jax.devices import CPU_FEATURES


class _Exported(torch.nn.Module):
    def __init__(self, bert: torch.nn.Module) -> None:
        super().__init__()
        self.bert = bert

    def forward(self, inputs: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        return self.bert(inputs_embeds=inputs, attention_mask=(~real * -1e9)[:, None, None])[0]


class OnnxClassifier(TorchClassifier):
    def __init__(self, model: str, dtype: str) -> None:
        super().__init__(model)
        self.bert.set_attn_implementation("eager")
        sample = torch.zeros(2, 8, self.bert.config.hidden_size), torch.ones(2, 8, dtype=torch.bool)
        names = ["inputs", "real"]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "encoder.onnx")
            axes = {name: {0: "batch", 1: "width"} for name in names}
            encoder = _Exported(self.bert).eval()
            torch.onnx.export(
                encoder, sample, path, input_names=names, dynamic_axes=axes, dynamo=False
            )
            if dtype == "int8":
                # Without VNNI its sums overflow at the full range, and most answers are wrong.
                overflows = not CPU_FEATURES.get("AVX512VNNI")
                quantize_dynamic(path, path, per_channel=True, reduce_range=overflows)
            self.session = onnxruntime.InferenceSession(path)

    def encode(self, inputs: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        [words] = self.session.run(None, {"inputs": inputs.numpy(), "real": real.numpy()})
        return torch.from_numpy(words)

"""A Hugging Face Whisper checkpoint to an int8 CTranslate2 model, without PyTorch.

Run as `python -m stapes_export.whisper SOURCE TARGET WEIGHTS...`, so that its memory goes when it
is done. What is wrong with the model goes to standard output; any other failure is a traceback.
"""

import json
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from stapes.errors import ModelError, StapesError
from stapes_export.weights import read_weights

_TIMESTAMP_SECONDS = 0.02


class _Parts(dict[str, Any]):
    """What one of the model's files holds. A missing entry is the model's fault."""

    def __init__(self, holder: str) -> None:
        self._holder = holder

    def __missing__(self, name: str) -> Any:
        raise ModelError(f"{self._holder} lacks {name}")


def _read_json(path: Path) -> _Parts:
    parts = _Parts(path.name)
    try:
        parts.update(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ModelError(f"{path.name} is damaged: {error}") from error
    return parts


def convert_whisper(source: Path, target: Path, files: Sequence[Path]) -> None:
    from ctranslate2.specs import WhisperSpec

    config = _read_json(source / "config.json")
    if config.get("model_type") != "whisper":
        raise ModelError(f"it is a {config.get('model_type')!r} model, not Whisper")
    if not files:
        raise ModelError("it has no model.safetensors")
    with tqdm(total=4, desc="Converting Whisper to int8, once", disable=None, leave=False) as bar:
        weights = _Parts("its checkpoint")
        for file in files:
            for name, value in read_weights(file).items():
                weights[name.removeprefix("model.")] = np.array(value, np.float32)
        bar.update()
        spec = WhisperSpec(
            config["encoder_layers"],
            config["encoder_attention_heads"],
            config["decoder_layers"],
            config["decoder_attention_heads"],
        )
        _fill_weights(spec, weights)
        _fill_decoding(spec, source, config)
        spec.validate()
        bar.update()
        spec.optimize(quantization="int8")
        bar.update()
        spec.save(str(target))
        shutil.copyfile(source / "tokenizer.json", target / "tokenizer.json")
        bar.update()


def _fill_weights(spec: Any, weights: Mapping[str, Any]) -> None:
    def linear(part: Any, *names: str) -> None:
        """Several names are stacked into one product. The keys' projection has no bias."""
        matrices = [weights[f"{name}.weight"] for name in names]
        biases = [
            weights.get(f"{name}.bias", np.zeros(len(matrix), np.float32))
            for name, matrix in zip(names, matrices, strict=True)
        ]
        part.weight, part.bias = np.concatenate(matrices), np.concatenate(biases)

    def norm(part: Any, name: str) -> None:
        part.gamma, part.beta = weights[f"{name}.weight"], weights[f"{name}.bias"]

    def attention(part: Any, name: str, groups: list[list[str]]) -> None:
        norm(part.layer_norm, f"{name}_layer_norm")
        for product, group in zip(part.linear, groups, strict=True):
            linear(product, *(f"{name}.{role}_proj" for role in group))

    for side, stack in (("encoder", spec.encoder), ("decoder", spec.decoder)):
        stack.position_encodings.encodings = weights[f"{side}.embed_positions.weight"]
        norm(stack.layer_norm, f"{side}.layer_norm")
        for number, layer in enumerate(stack.layer):
            name = f"{side}.layers.{number}"
            attention(layer.self_attention, f"{name}.self_attn", [["q", "k", "v"], ["out"]])
            if side == "decoder":
                attention(layer.attention, f"{name}.encoder_attn", [["q"], ["k", "v"], ["out"]])
            norm(layer.ffn.layer_norm, f"{name}.final_layer_norm")
            linear(layer.ffn.linear_0, f"{name}.fc1")
            linear(layer.ffn.linear_1, f"{name}.fc2")
    linear(spec.encoder.conv1, "encoder.conv1")
    linear(spec.encoder.conv2, "encoder.conv2")
    spec.decoder.embeddings.weight = embeddings = weights["decoder.embed_tokens.weight"]
    spec.decoder.projection.weight = weights.get("proj_out.weight", embeddings)


def _fill_decoding(spec: Any, source: Path, config: dict[str, Any]) -> None:
    generation = source / "generation_config.json"
    given = config | (_read_json(generation) if generation.exists() else {})
    layers, heads = config["decoder_layers"], config["decoder_attention_heads"]
    upper_half = [(layer, head) for layer in range(layers // 2, layers) for head in range(heads)]
    spec.config.alignment_heads = given.get("alignment_heads") or upper_half
    spec.config.suppress_ids = given.get("suppress_tokens") or []
    spec.config.suppress_ids_begin = given.get("begin_suppress_tokens") or []
    spec.config.lang_ids = sorted(given.get("lang_to_id", {}).values())

    tokenizer = _read_json(source / "tokenizer.json")
    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | added
    tokens = sorted(ids, key=ids.__getitem__)
    unlisted = config["vocab_size"] - len(tokens)  # Older tokenizers leave out the timestamps.
    spec.register_vocabulary(
        tokens + [f"<|{i * _TIMESTAMP_SECONDS:.2f}|>" for i in range(unlisted)]
    )


if __name__ == "__main__":
    # CTranslate2 would spend seconds importing it, for tensors that this module never has.
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        convert_whisper(Path(sys.argv[1]), Path(sys.argv[2]), [*map(Path, sys.argv[3:])])
    except (StapesError, OSError) as error:
        print(error)
        sys.exit(1)

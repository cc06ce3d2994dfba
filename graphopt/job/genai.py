"""What `--target onnxruntime-genai` changes in a trip: the stages, the verifier and a config."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from graphopt.data.dataset import Dataset
from graphopt.data.decoder import LOGITS, Decoder, NoDecoder, decoder_of
from graphopt.data.model_settings import generation_of, settings_in
from graphopt.errors import GraphoptError
from graphopt.ir import dtypes
from graphopt.ir.graph import Model
from graphopt.job.verifying import seconds_to_verify, subject_of
from graphopt.options import Options
from graphopt.passes import genai
from graphopt.passes.genai.attention import GROUPED_ATTENTION
from graphopt.pipeline.stages import Once, genai_stages
from graphopt.runtimes import Genai
from graphopt.sources import Source, about_model, read_model
from graphopt.verification.generation import GenerationVerifier


class GenaiJob:
    def __init__(self, original: Model, options: Options, folder: Path | None) -> None:
        """Raises GraphoptError unless this is the decoder of that folder, and the options fit."""
        self.decoder = _required_decoder(original)
        if folder is None:
            raise GraphoptError(f"{Genai.name} loads a folder, so give the model's folder")
        if options.changes_interface:
            raise GraphoptError(f"{Genai.name} decides the inputs and outputs, so no flag may")
        for name in ("state", "expect", "judge", "custom_ops"):
            if getattr(options, name):
                flag = f"--{name.replace('_', '-')}"
                raise GraphoptError(f"{flag} does not go with --target {Genai.name}")
        if options.dtype == "fp16" or self.decoder.cache_type != dtypes.FLOAT:
            raise GraphoptError(f"--target {Genai.name} is for a CPU, and computes in float32")
        self.generation = generation_of(settings_in(folder))
        if not self.generation.ends:
            raise GraphoptError(f"{Genai.name} needs the eos_token_id from a config.json")
        conversion = genai.Conversion(self.decoder, self.generation.context)
        self.stages = genai_stages(Once(genai.NAME, conversion.run, conversion.remarks))

    def verifier(self, source: Source, options: Options, sets: Dataset) -> GenerationVerifier:
        original, context = subject_of(source), self.generation.context
        seconds = seconds_to_verify(source, original.model, options)
        return GenerationVerifier(original.file, self.decoder, context, self.config, sets, seconds)

    def config(self, model: Model, file_name: str) -> dict[str, Any]:
        """What genai_config.json holds."""
        decoder, (context, start, ends, padding) = self.decoder, self.generation
        taken = [value.name for value in model.graph.inputs if value.name in decoder.per_token]
        counts = (node.attrs["num_heads"] for node in model.nodes_of(GROUPED_ATTENTION))
        heads = next(counts, decoder.heads)
        graph: dict[str, Any] = {
            "filename": file_name,
            "session_options": {"provider_options": []},
            "num_hidden_layers": decoder.layers,
            "num_attention_heads": heads,
            "num_key_value_heads": decoder.heads,
            "head_size": decoder.head_size,
            "hidden_size": heads * decoder.head_size,
            "inputs": {
                **{name: name for name in taken},
                "past_key_names": decoder.past.keys,
                "past_value_names": decoder.past.values,
            },
            "outputs": {
                "logits": LOGITS,
                "present_key_names": decoder.present.keys,
                "present_value_names": decoder.present.values,
            },
        }
        return {
            "model": {
                "type": "decoder",
                "vocab_size": decoder.vocabulary,
                "context_length": context,
                "bos_token_id": ends[0] if start is None else start,
                "eos_token_id": ends,
                "pad_token_id": ends[0] if padding is None else padding,
                "decoder": graph,
            },
            "search": {
                "max_length": context,
                "past_present_share_buffer": genai.shares_buffer(model, decoder),
            },
        }


def require_one_decoder(folder: Path, paths: Sequence[Path]) -> None:
    for path in paths:
        with about_model(path):
            _required_decoder(read_model(path))
    if len(paths) > 1:
        cause = f"{Genai.name} loads one decoder, and the folder has {len(paths)}"
        raise GraphoptError(f"{folder}: {cause}; copy it with only the one in float32")


def _required_decoder(model: Model) -> Decoder:
    try:
        return decoder_of(model)
    except NoDecoder as cause:
        raise GraphoptError(f"{Genai.name} needs a decoder, and this is none: {cause}") from cause

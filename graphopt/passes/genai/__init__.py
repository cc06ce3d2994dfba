"""Gives a decoder the form in which onnxruntime-genai runs it fastest."""

from graphopt.data.decoder import POSITIONS, Decoder
from graphopt.ir.graph import Model
from graphopt.ir.rewriter import Rewriter
from graphopt.options import Options
from graphopt.passes import Remarks
from graphopt.passes.genai.attention import GROUPED_ATTENTION, group_attentions
from graphopt.passes.genai.last_token import keep_last_logits
from graphopt.passes.surgery.pins import drop_unused_inputs

NAME = "genai"
RULE_NAMES = ("drop_nan_guard", "group_attention", "keep_last_logits", "pack_projections")


class Conversion:
    def __init__(self, decoder: Decoder, context: int) -> None:
        self.decoder, self.context = decoder, context
        self._causes: list[str] = []

    def run(self, rewriter: Rewriter, _options: Options) -> None:
        self._causes = group_attentions(rewriter, self.decoder, self.context)
        keep_last_logits(rewriter)
        drop_unused_inputs(
            rewriter, [v for v in rewriter.model.graph.inputs if v.name == POSITIONS]
        )

    def remarks(self, model: Model, _options: Options) -> Remarks:
        if shares_buffer(model, self.decoder):
            return Remarks()
        cause = next(iter(self._causes), "it is read by more than a plain attention")
        return Remarks([f"the cache is copied for each token, which is slower, as {cause}"])


def shares_buffer(model: Model, decoder: Decoder) -> bool:
    """Whether past and present may be one buffer, which is longer than what it holds."""
    graph, links = model.graph, decoder.links
    pasts = (value for value in graph.inputs if value.name in links.values())
    presents = (value for value in graph.outputs if value.name in links)
    return all(
        past.only_user is not None and past.only_user.op == GROUPED_ATTENTION for past in pasts
    ) and all(len(each.uses) == 1 and each.made_by(GROUPED_ATTENTION) for each in presents)

"""python export.py REPO encoder|sentiment|decoder|classifier|timm_classifier OUTPUT.onnx"""

import sys

import inputs
import numpy as np
import torch
import transformers

_TOKENS = {0: "batch", 1: "tokens"}


class Flat(torch.nn.Module):
    """A model behind a function of plain tensors, which is what the exporter takes."""

    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *tensors):
        return self.call(self.model, *tensors)


def encoder(repo, rng):
    def call(model, ids, mask):
        return model(input_ids=ids, attention_mask=mask).last_hidden_state

    example = inputs.words(rng, 1)
    axes = dict.fromkeys([*example, "last_hidden_state"], _TOKENS)
    return Flat(transformers.AutoModel.from_pretrained(repo), call), example, axes


def sentiment(repo, rng):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(repo)
    example = inputs.words(rng, 1)
    axes = dict.fromkeys(example, _TOKENS) | {"logits": {0: "batch"}}
    return Flat(model, lambda model, ids, mask: model(ids, mask).logits), example, axes


def classifier(repo, rng):
    model = transformers.AutoModelForImageClassification.from_pretrained(repo)
    example = inputs.pictures("pixel_values", (2, 224, 224))(rng, 0)
    axes = {"pixel_values": {0: "batch", 2: "height", 3: "width"}, "logits": {0: "batch"}}
    return Flat(model, lambda model, pixels: model(pixels).logits), example, axes


def timm_classifier(repo, rng):
    import timm

    model = timm.create_model(f"hf_hub:{repo}", pretrained=True)
    example = inputs.pictures("pixel_values", (2, 224, 224))(rng, 0)
    axes = {"pixel_values": {0: "batch"}, "logits": {0: "batch"}}
    return Flat(model, lambda model, pixels: model(pixels)), example, axes


def decoder(repo, rng):
    def call(model, ids, mask, positions, *past):
        cache = transformers.DynamicCache(config=model.config)
        for layer, (key, value) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(key, value, layer)
        step = model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return step.logits, *(t for layer in cache.layers for t in (layer.keys, layer.values))

    model = transformers.AutoModelForCausalLM.from_pretrained(repo)
    layers, heads = model.config.num_hidden_layers, model.config.num_attention_heads
    example = inputs.decoder_step(rng, 1, layers, heads, model.config.hidden_size // heads)
    cached = [name for name in example if name.startswith("past")]
    axes = {"input_ids": _TOKENS, "attention_mask": {0: "batch", 1: "all"}, "position_ids": _TOKENS}
    axes |= {name: {0: "batch", 2: "past"} for name in cached} | {"logits": _TOKENS}
    axes |= {name.replace("past", "present"): {0: "batch", 2: "all"} for name in cached}
    return Flat(model, call), example, axes


def main(repo, task, path):
    tasks = encoder, sentiment, decoder, classifier, timm_classifier
    prepare = {each.__name__: each for each in tasks}[task]
    module, example, axes = prepare(repo, np.random.default_rng(0))
    with torch.no_grad():
        torch.onnx.export(
            module.eval(),
            tuple(map(torch.from_numpy, example.values())),
            path,
            input_names=list(example),
            output_names=[name for name in axes if name not in example],
            dynamo=True,
            dynamic_shapes=(tuple(axes[name] for name in example),),
            external_data=False,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])

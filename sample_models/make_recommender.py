"""Writes recommender.onnx: it scores all items for a user, from three embedding tables."""

from pathlib import Path

import numpy as np
import onnx

TEXT = """<ir_version: 8, opset_import: ["" : 18]>
recommender (int32[N] user, int64[N] last_item, int64[N] weekday) => (float[N,600] scores)
<int64 days = {7}, float[2] off_on = {0, 1}> {
  taste = Gather(users, user)
  recent = Gather(items, last_item)
  day = OneHot(weekday, days, off_on)
  mood = MatMul(day, weekdays)
  user_id = Cast<to = 7>(user)
  taste_again = Gather(users, user_id)
  affinity = Mul(taste_again, recent)
  query = Sum(taste, affinity, mood)
  scores = MatMul(query, items_transposed)
}"""

model, rng = onnx.parser.parse_model(TEXT), np.random.default_rng(0)
sizes = {"users": 300, "items": 600, "weekdays": 7}
weights = {name: rng.normal(size=(rows, 8)).astype(np.float32) for name, rows in sizes.items()}
weights["items_transposed"] = weights["items"].T
model.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in weights.items())
onnx.save(model, Path(__file__).with_name("recommender.onnx"))

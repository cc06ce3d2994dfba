import os

# The tests import onnxruntime themselves, and it would report their use over the network.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

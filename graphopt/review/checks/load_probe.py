"""A script that loads one model in onnxruntime, and exits with the reason if that fails.

Its argument is the model's path; or `-` and the folder of the weights, with the model on stdin.
"""

import sys

REFUSED = 3


def main(path: str, folder: str = "") -> None:
    import onnxruntime as ort

    options = ort.SessionOptions()
    # Optimizing could take any time and memory, and prepacking would copy the weights.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if folder:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, folder)
    try:
        model = sys.stdin.buffer.read() if path == "-" else path
        ort.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # its errors share no base class
        sys.stdout.buffer.write(str(error).encode(errors="replace"))
        sys.exit(REFUSED)


if __name__ == "__main__":
    main(*sys.argv[1:])

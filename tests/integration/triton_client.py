"""Asking a Triton server about a table's rows."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import pyarrow as pa
import tritonclient.grpc


def inputs_of(table, names, protocol=tritonclient.grpc):
    inputs = []
    for name in names:
        column = table[name]
        is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        text = None if is_number else column.cast(pa.string()).fill_null("")
        cells = column.cast(pa.float64()).to_numpy() if is_number else text.to_numpy()
        own = protocol.InferInput(name, [len(cells), 1], "FP64" if is_number else "BYTES")
        inputs.append(own.set_data_from_numpy(cells[:, None]))
    return inputs


def crowd(address, model, requests, n_clients, is_over):
    """Each client sends the requests in turn. Gives each one's place, time and result."""

    def client(first):
        answers = []
        with tritonclient.grpc.InferenceServerClient(address) as own:
            while not is_over():
                place, start = (first + len(answers)) % len(requests), time.perf_counter()
                try:
                    result = own.infer(model, requests[place])
                except tritonclient.grpc.InferenceServerException as error:
                    result = error
                answers.append((place, time.perf_counter() - start, result))
        return answers

    with ThreadPoolExecutor(n_clients) as pool:
        return list(chain(*pool.map(client, range(n_clients))))

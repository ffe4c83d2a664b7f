"""Runs a job of run_tables.cc through FBGEMM's CPU operators, and reports it in the same form."""

import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe

RULES = {
    "sgd": tbe.OptimType.EXACT_SGD,
    "adagrad": tbe.OptimType.EXACT_ADAGRAD,
    "rowwise_adagrad": tbe.OptimType.EXACT_ROWWISE_ADAGRAD,
}


def build(job):
    shapes = [(len(table), len(table[0])) for table in job["tables"]]
    common = {
        "feature_table_map": job["features"],
        "pooling_mode": tbe.PoolingMode[job["pooling"].upper()],
        "weights_precision": tbe.SparseType(job["dtype"]),
    }
    if job["rule"] == "dense_gradient":
        return tbe.DenseTableBatchedEmbeddingBagsCodegen(shapes, use_cpu=True, **common)
    return tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(*shape, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU) for shape in shapes],
        optimizer=RULES[job["rule"]],
        learning_rate=job["lr"],
        eps=job["eps"],
        weight_decay=job["weight_decay"],
        weight_decay_mode={
            "none": tbe.WeightDecayMode.NONE,
            "l2": tbe.WeightDecayMode.L2,
            "decoupled": tbe.WeightDecayMode.DECOUPLE,
        }[job["weight_decay_mode"]],
        gradient_clipping=job["max_gradient"] is not None,
        max_gradient=job["max_gradient"] or 1.0,
        **common,
    )


def run_step(module, step):
    offsets = torch.tensor([0, *step["lengths"]]).cumsum(0)
    id_weights = None
    if "id_weights" in step:
        id_weights = torch.tensor(step["id_weights"], requires_grad=True)
    module.zero_grad()
    vectors = module(torch.tensor(step["ids"]), offsets, id_weights)
    vectors.backward(torch.tensor(step["gradient"]).view_as(vectors))

    result = {"vectors": vectors}
    if id_weights is not None:
        result["weight_gradient"] = id_weights.grad
    tables = module.split_embedding_weights()
    result |= {f"weights{t}": table for t, table in enumerate(tables)}
    if isinstance(module, tbe.DenseTableBatchedEmbeddingBagsCodegen):
        parts = module.weights.grad.split([table.numel() for table in tables])
        result |= {f"gradient{t}": part for t, part in enumerate(parts)}
    else:
        states = module.split_optimizer_states()
        result |= {f"state{t}": state[0] for t, state in enumerate(states) if state}
    return {name: tensor.detach().flatten().tolist() for name, tensor in result.items()}


def run_job(job):
    module = build(job)
    for table, values in zip(module.split_embedding_weights(), job["tables"], strict=True):
        table.detach().copy_(torch.tensor(values))
    return [run_step(module, step) for step in job["steps"]]

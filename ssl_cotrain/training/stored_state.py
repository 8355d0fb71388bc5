"""The keys of a checkpoint. They are part of the stored format, so they never follow a rename."""

from ssl_cotrain.array_types import PyTree
from ssl_cotrain.training.state import (
    PseudoLabelTable,
    RoundState,
    TermState,
    TrainState,
    ViewState,
)


def serialize_table(table: PseudoLabelTable) -> dict[str, PyTree]:
    """Returns the table's arrays under the checkpoint's keys."""
    return {"labels": table.labels, "weights": table.weights, "first_round": table.first_round}


def deserialize_table(tree: dict[str, PyTree]) -> PseudoLabelTable:
    """Inverts `serialize_table`."""
    return PseudoLabelTable(tree["labels"], tree["weights"], tree["first_round"])


def serialize_state(state: RoundState) -> dict[str, PyTree]:
    """Returns the state as a tree of arrays under the checkpoint's keys."""
    train_state = state.train_state
    views = tuple(
        {"variables": view.variables, "average": view.ema_variables, "optimizer": view.opt_state}
        for view in train_state.views
    )
    # A term without state adds no array, so a checkpoint that predates this key still fits.
    terms = tuple(
        {"state": term.state, "params": term.params, "optimizer": term.opt_state}
        for term in train_state.terms
    )
    return {
        "learner": {
            "views": views,
            "gate": train_state.gate_state,
            "class_mix": train_state.class_marginal,
            "loss_sums": train_state.loss_sums,
            "step": train_state.step,
            "diverged_at": train_state.diverged_at,
            "terms": terms,
        },
        "table": serialize_table(state.table),
        "round": state.round,
        "position": state.step_in_round,
    }


def deserialize_state(tree: dict[str, PyTree]) -> RoundState:
    """Inverts `serialize_state`."""
    stored = tree["learner"]
    train_state = TrainState(
        views=tuple(
            ViewState(view["variables"], view["average"], view["optimizer"])
            for view in stored["views"]
        ),
        gate_state=stored["gate"],
        class_marginal=stored["class_mix"],
        loss_sums=stored["loss_sums"],
        step=stored["step"],
        diverged_at=stored["diverged_at"],
        terms=tuple(
            TermState(term["state"], term["params"], term["optimizer"]) for term in stored["terms"]
        ),
    )
    return RoundState(
        train_state,
        deserialize_table(tree["table"]),
        round=int(tree["round"]),
        step_in_round=int(tree["position"]),
    )

"""Peak resident memory, each figure from a process of its own."""

from benchmarks.common import describe_machine, print_header, print_row
from benchmarks.isolated import measure_alone, peak_of_fit

OP = """
import torch, dfnets
from benchmarks.common import load_operator
from benchmarks.op import FEEDBACK, FEEDFORWARD
operator = load_operator("nell")
x, state = (torch.randn(operator.num_nodes, 64, requires_grad=True) for _ in range(2))
psi, phi = (torch.tensor(c, requires_grad=True) for c in (FEEDBACK, FEEDFORWARD))
"""
CALL = "dfnets.feedback_filter(operator, x, psi, phi, steps={}, state=state).sum().backward()"


def main() -> None:
    print(describe_machine(), "\n")
    print_header("what", "MiB")
    for steps in (2, 100):
        added = measure_alone(OP, CALL.format(steps)).added
        print_row([f"the op with all gradients, NELL, F = 64, T = {steps}", added])
    for name, epochs in (
        ("nell_network", 30),
        ("paper/dfnet_nell", 10),
        ("paper/dfnet_att_nell", 3),
    ):
        config = f"configs/{name}.yaml"
        print_row([f"`fit` with `{config}`, {epochs} epochs", peak_of_fit(config, epochs)[0]])


if __name__ == "__main__":
    main()

"""The iterations of an unrolled loop must not each need a kernel of their own."""

from onnx import parser
from support import TARGETS, Net, check, normal


def test_the_steps_of_a_short_scan_share_their_pipelines():
    net, steps = Net(), 200
    body = parser.parse_graph(f"""step (float[1, 4] v, float[1, 4] row) => (float[1, 4] next) {{
        product = MatMul(v, {net.operand(normal(4, 4) / 3)})
        sum = Add(product, row)
        next = Tanh(sum)
    }}""")
    last = net.Scan(normal(1, 4), net.input(normal(steps, 1, 4)), body=body, num_scan_inputs=1)
    plan = check(TARGETS["vulkan"], net, last)._last_plan
    assert plan.dispatches >= steps / 2 and plan.pipelines < 25

"""Draws the README's chart, in SVG, from the JSON that run.py writes."""

import argparse
from html import escape
from pathlib import Path

from layout import MAIN_MODELS
from peers import PORTABLE_PEERS, TORCH_PEERS
from report import PEER_TITLES, Results, Row, read_results

MODEL_TITLES = {
    "mobilenet_v2": "MobileNetV2",
    "resnet50": "ResNet-50",
    "vit_b_16": "ViT-B/16",
    "minilm_l6": "MiniLM-L6",
    "bert_base": "BERT-base",
    "gpt2": "GPT-2",
}
PANELS = {"PyTorch's fastest mode": TORCH_PEERS, "the fastest portable runtime": PORTABLE_PEERS}
RIVAL_TITLES = PEER_TITLES | {"graph": "eager", "frozen": "frozen", "autotuned": "autotuned"}

# An image cannot know its page's theme, so every colour is a middle tone that suits both.
INK, WIN, LOSS = "#768390", "#d9822b", "#768390"
WIDTH, NAMES_WIDTH, TIMES_WIDTH, LABEL_WIDTH = 820, 96, 84, 150
TOP, ROW_HEIGHT, BAR_HEIGHT, CAPTION_HEIGHT = 62, 27, 15, 16
RATIO_NOTE = (
    "Bars are ratios: the other runtime's time over Ingot's. "
    "Past the dashed line, Ingot is faster. The milliseconds are Ingot's."
)


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{attributes}>{escape(words, quote=False)}</text>'


def middle(index: int) -> float:
    return TOP + (index + 0.5) * ROW_HEIGHT


def panel(title: str, rows: list[Row], left: float, width: float) -> list[str]:
    """Bars start at zero, and a dashed line marks the rival's own speed."""
    matches = [row.closest(PANELS[title]) for row in rows]
    unit = (width - LABEL_WIDTH) / max(1, *(match.speed for match in matches if match))
    shapes = [text(left, TOP - 10, f"against {title}", ' font-weight="600"')]
    for index, match in enumerate(matches):
        y = middle(index)
        if not match:
            shapes.append(text(left + unit + 6, y + 4, "none ran", ' font-size="11"'))
            continue
        length, colour = match.speed * unit, WIN if match.speed >= 1 else LOSS
        rival = RIVAL_TITLES[match.peer] + "*" * match.counts_copies
        bound = "&#8804; " * rows[index].lacks_a_mode(PANELS[title])
        speed = f"{bound}{match.speed:.{2 if match.speed < 10 else 1}f}&#215;"
        shapes.append(
            f'<rect x="{left:.0f}" y="{y - BAR_HEIGHT / 2:.0f}" width="{length:.1f}" '
            f'height="{BAR_HEIGHT}" rx="2" fill="{colour}"/>'
            f'<text x="{left + max(length, unit) + 6:.0f}" y="{y + 4:.0f}">'
            f'<tspan font-weight="600">{speed}</tspan>'
            f'<tspan dx="5" font-size="11">{rival}</tspan></text>'
        )
    line = f"M{left + unit:.1f} {TOP}v{len(matches) * ROW_HEIGHT}"
    return [*shapes, f'<path d="{line}" stroke="{INK}" stroke-dasharray="3 2"/>']


def caption(rows: list[Row]) -> list[str]:
    notes = []
    if any(row.closest(TORCH_PEERS) for row in rows):
        notes.append("PyTorch ran in CUDA graphs.")
    shown = {row.name: match for row in rows if (match := row.closest(PORTABLE_PEERS))}
    for peer in PORTABLE_PEERS:
        own = {name: match for name, match in shown.items() if match.peer == peer}
        if names := [MODEL_TITLES[name] for name, match in own.items() if match.is_fp32]:
            where = f" on {', '.join(names)}" if len(names) < len(own) else ""
            notes.append(f"{PEER_TITLES[peer]} ran in float32{where}.")
    if any(match.counts_copies for match in shown.values()):
        notes.append("* Upload and download counted on both sides.")
    return [RATIO_NOTE, " ".join(notes)]


def draw(results: Results, rows: list[Row]) -> str:
    rivals = [title for title, peers in PANELS.items() if any(row.closest(peers) for row in rows)]
    first, left = rows[0], NAMES_WIDTH + TIMES_WIDTH
    device = next(each for each in results.devices if each["id"] == first.bench["device"])
    tuning = "tuned" if all(row.tuned for row in rows) else "untuned"
    tuning = "partly tuned" if tuning == "untuned" and any(row.tuned for row in rows) else tuning
    title = f"Ingot's speed on {device['name']}: {first.precision}, batch {first.batch}, {tuning}"
    shapes = [text(0, 18, title, ' font-size="15" font-weight="600"')]
    for index, row in enumerate(rows):
        shapes.append(text(0, middle(index) + 4, MODEL_TITLES[row.name]))
        shapes.append(text(left - 16, middle(index) + 4, f"{row.ms:.2f} ms", ' text-anchor="end"'))
    width = (WIDTH - left) / len(rivals)
    for index, rival in enumerate(rivals):
        shapes += panel(rival, rows, left + index * width, width)
    height = TOP + len(rows) * ROW_HEIGHT + 10
    for line in caption(rows):
        height += CAPTION_HEIGHT
        shapes.append(text(0, height - 6, line, ' font-size="11"'))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" role="img" fill="{INK}" font-size="13" '
        f'font-family="system-ui, Helvetica, Arial, sans-serif"><title>{escape(title)}</title>'
    )
    return "\n".join([opening, *shapes, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="several runs are merged")
    parser.add_argument("-o", "--output", type=Path, required=True)
    options = parser.parse_args()
    results = read_results(parser, options.results)
    for group in results.groups().values():
        rows = [row for row in group if row.name in MAIN_MODELS and row.bench and row.batch == 1]
        if any(row.closest(peers) for row in rows for peers in PANELS.values()):
            rows.sort(key=lambda row: list(MODEL_TITLES).index(row.name))
            options.output.write_text(draw(results, rows))
            return
    parser.error("no main model was timed beside a GPU peer at batch 1")


if __name__ == "__main__":
    main()

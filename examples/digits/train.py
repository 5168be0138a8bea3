"""Trains the demo's network, and writes digits.onnx, seven.png and labels.txt beside this file.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
C. Kaynak, from the UCI Machine Learning Repository: 1,797 pictures of 8x8 pixels.
"""

from pathlib import Path

import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import Tensor, nn

LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
HELD_OUT = 360
EPOCHS = 30
BATCH = 64


def convolution(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class Digits(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = convolution(1, 16)
        self.residual = convolution(16, 16)
        self.pool = nn.MaxPool2d(2)
        self.widen = convolution(16, 32)
        self.classify = nn.Linear(32 * 4 * 4, len(LABELS))

    def forward(self, image: Tensor) -> Tensor:
        x = self.stem(image)
        x = self.pool(x + self.residual(x))
        return self.classify(self.widen(x).flatten(1))


def train(images: Tensor, answers: Tensor) -> nn.Module:
    model = Digits()
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), answers[batch]).backward()
            optimizer.step()
        schedule.step()
    return model.eval()


def main() -> None:
    torch.manual_seed(0)
    folder, digits = Path(__file__).parent, load_digits()
    pixels = torch.tensor(digits.images * 255 / 16).round().to(torch.uint8)
    images, answers = pixels[:, None] / 255, torch.tensor(digits.target)
    model = train(images[HELD_OUT:], answers[HELD_OUT:])
    right = (model(images[:HELD_OUT]).argmax(1) == answers[:HELD_OUT]).sum()
    print(f"{right} of {HELD_OUT} held-out pictures are classified correctly")

    torch.onnx.export(
        model,
        (images[:1],),
        folder / "digits.onnx",
        input_names=["image"],
        output_names=["logits"],
        dynamo=False,  # the other exporter records this file's path in the model
    )
    first_seven = answers[:HELD_OUT].tolist().index(7)
    Image.fromarray(pixels[first_seven].numpy()).save(folder / "seven.png")
    (folder / "labels.txt").write_text("\n".join(LABELS) + "\n")


if __name__ == "__main__":
    main()

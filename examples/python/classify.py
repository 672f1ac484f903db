#!/usr/bin/env python3
"""Classifies a picture with a deployed ImageNet model. Needs Python 3.6 and Pillow, but no NumPy.

python3 classify.py ~/jetship/resnet18/current cat.jpg --labels imagenet.txt
"""

import argparse
import array
import math
import sys
from pathlib import Path

from PIL import Image, ImageOps

# How ImageNet models expect their red, green and blue.
MEAN = (0.485, 0.456, 0.406)
DEVIATION = (0.229, 0.224, 0.225)


def pixels_of(path, height, width):
    """The middle of the picture as float32, one colour plane after another."""
    picture = ImageOps.fit(Image.open(path).convert("RGB"), (width, height), Image.BICUBIC)
    pixels = array.array("f")
    for plane, mean, deviation in zip(picture.split(), MEAN, DEVIATION):
        levels = [(level / 255 - mean) / deviation for level in range(256)]
        pixels.extend(levels[level] for level in plane.tobytes())
    return pixels


def softmax(scores):
    highest = max(scores)
    powers = [math.exp(score - highest) for score in scores]
    total = sum(powers)
    return [power / total for power in powers]


def main():
    parser = argparse.ArgumentParser(description="Classify a picture with a deployed model.")
    parser.add_argument("release", type=Path, help="such as ~/jetship/resnet18/current")
    parser.add_argument("picture")
    parser.add_argument("--labels", type=Path, help="a text file with one class name a line")
    arguments = parser.parse_args()

    # Each release carries the binding.
    sys.path.insert(0, str(arguments.release / "python"))
    try:
        import jetship
    except ImportError:
        sys.exit(f"There is no release at {arguments.release}.")

    try:
        labels = arguments.labels.read_text(encoding="utf-8").splitlines() if arguments.labels else []
        with jetship.Model(arguments.release, numpy=False) as model:
            image = model.inputs[0]
            if len(image.shape) != 4 or image.shape[:2] != (1, 3):
                sys.exit(f"The model takes {list(image.shape)}, which is not one colour picture.")
            scores = model.run({image.name: pixels_of(arguments.picture, *image.shape[2:])})[0].values()
    except (jetship.Error, OSError) as error:
        sys.exit(str(error))

    ranked = sorted(enumerate(softmax(scores)), key=lambda pair: -pair[1])
    for index, probability in ranked[:5]:
        name = labels[index] if index < len(labels) else f"class {index}"
        print(f"{probability:6.1%}  {name}")


if __name__ == "__main__":
    main()

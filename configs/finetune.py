"""For your own images, quickly: the head of own_images on a pretrained ResNet-18.

Source:    own_images, with a smaller backbone and smaller images
Command:   jax-privacy train --config=finetune --config.data.name=csv \\
               --config.data.path=labels.csv --config.privacy.epsilon=3
Cost:      under two minutes for 10,000 images on two CPU cores
Accuracy:  see docs/own-images.md (measured)
"""

from jax_privacy import load_config


def get_config():
    config = load_config("own_images")
    config.data.image_size = 112
    config.model.weights = "timm/resnet18.a1_in1k"
    config.privacy.hide_size = None
    return config

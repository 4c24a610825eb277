"""The papers' models by name. A preset is a `[models.NAME]` table, and a recipe may override any key of it."""

PRESETS: dict[str, dict[str, object]] = {
    "vgg16": {"backbone": "vgg16.tv_in1k"},
    "resnet_rs101": {"backbone": "resnetrs101.tf_in1k"},
    "efficientnet_v2": {"backbone": "tf_efficientnetv2_s.in1k"},
    "convnext": {"backbone": "convnext_base.fb_in1k"},
    "coatnet": {"backbone": "coatnet_1_rw_224.sw_in1k"},
    "imagenet_mae": {"backbone": "facebook/vit-mae-large"},
    "mae": {"backbone": "pretrain.mae"},
    "swin": {"backbone": "pretrain.swin"},
    "ijepa": {"backbone": "pretrain.ijepa"},
    "stork_a": {"backbone": "resnet18.tv_in1k", "blocks": "all"},
    "embryovision": {"backbone": "resnext101_32x8d.tv_in1k", "view": "planes", "head": "softmax", "blocks": "all"},
    "vgg16_unet": {"backbone": "vgg16.tv_in1k"},
    "medsam": {"backbone": "wanglab/medsam-vit-base", "head": "medsam"},
    "s3d": {"backbone": "s3d", "view": "clip"},
    "movinet": {"backbone": "movinet", "view": "clip"},
    "age": {"backbone": "age"},
    "erlich": {"backbone": "resnet50.tv_in1k", "size": 256, "blocks": "all"},
}

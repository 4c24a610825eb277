"""Networks that take a whole clip, as (batch, 3, frames, height, width), in the shape of timm ones."""

"""torchvision's S3D, without its classifier."""

from torch import Tensor, nn
from torchvision.models.video import S3D_Weights, s3d

from embryoflow.shared.errors import EmbryoflowError

KINETICS = S3D_Weights.KINETICS400_V1


class S3d(nn.Module):
    size, mean, std = 224, KINETICS.transforms().mean, KINETICS.transforms().std

    def __init__(self, kinetics: bool = False) -> None:
        super().__init__()
        try:
            self.features = s3d(weights=KINETICS if kinetics else None).features
        except OSError as error:
            raise EmbryoflowError(f"S3D's Kinetics weights could not be had from torchvision: {error}.") from error

    def forward_features(self, clips: Tensor) -> Tensor:
        return self.features(clips)

"""A class of the Describable Textures Dataset (Cimpoi et al. 2014) among ImageNet images."""

from sparker.core.config import validate_choice
from sparker.data.applications.base import Application
from sparker.data.io.images import ImageFiles
from sparker.data.items import ItemReader, Modality


class ImageNetTextures(Application):
    """`anomaly` is a class of DTD. ImageNet may be its training or its validation images."""

    kind = Modality.IMAGES

    def populations(self) -> tuple[ItemReader, ItemReader]:
        imagenet = self.find_directory("imagenet/val", "imagenet/train", "imagenet", "val", "train")
        if imagenet is None:
            raise self.create_missing_data_error(
                "directory imagenet",
                "Download ILSVRC2012_img_val.tar from https://image-net.org and unpack it into "
                "a directory of that name there",
            )
        textures = self.find_directory("dtd/images", "dtd/dtd/images")
        if textures is None:
            raise self.create_missing_data_error(
                "directory dtd/images",
                "Download dtd-r1.0.1.tar.gz from https://www.robots.ox.ac.uk/~vgg/data/dtd and "
                "unpack it there",
            )
        class_names = sorted(path.name for path in textures.glob("[!.]*/"))
        validate_choice("data.anomaly", self.anomaly, class_names)
        background = ImageFiles.from_directory(imagenet)
        return background, ImageFiles.from_directory(textures / self.anomaly)

_target_: sparker.encoders.base.Identity

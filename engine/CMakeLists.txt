shoal_library(engine PUBLIC shoal_io shoal_sharding)

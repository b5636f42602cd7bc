"""The only package that imports bpy. It runs in worker processes: see `datagen.blender_client`."""

# The most accurate IDPR that trains on LSP's labels only.
extends: idpr-lsp
collage:
  backdrop: 0.25
  limbs: 0.4
  bend: 0.03
training:
  steps: 6500
svm:
  views: 450
  latent_passes: 1
inference:
  pyramid: {levels_per_octave: 2}
  views: [{zoom: 0.82}, {zoom: 1.22}]
  refinement: marginals
  offset: [-0.6, 0]  # LSP's labels are offset to the left by this many pixels.

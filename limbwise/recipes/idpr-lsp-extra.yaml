# idpr-lsp-best with a larger backbone, and COCO's person instances instead of collages.
extends: idpr-lsp-best
data:
  extra:
    coco: {path: coco, splits: [train, val]}
collage: {backdrop: 0, limbs: 0, bend: 0}
network:
  backbone: convnext_pico.d1_in1k
training:
  steps: 6000

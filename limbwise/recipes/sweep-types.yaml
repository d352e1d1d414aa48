# IDPR's type count T and the SVM's ranking cost C. All twelve trials reuse one trunk.
extends: idpr-lsp
refit:
  trunk_types: 13
search:
  space:
    types: [3, 6, 13, 20]
    svm.ranking_c: [0.01, 0.1, 1]
  objective: {pcp: 1}

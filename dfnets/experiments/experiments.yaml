# The experiments of `dfnets reproduce`. Each is a table, which is made of blocks of rows by columns.
#
# A cell gets these groups of options in turn: its block's `first`, its column's, its row's, and its
# block's `last`. One option is `config`, a shipped config. "{row}", "{column}" and "{seed}" are
# filled in. Stored results are found by a cell's options, so keep their order and spelling.
groups:
  - &named {data.name: "{column}"}
  # To save hours, slow cells stop early. Those that start too slowly for that get fixed epochs.
  - &stop_pubmed {patience: 30}
  - &stop_nell {patience: 20}
  - &all_labelled {data.split: all_labelled}
  # The small baselines need more room for NELL's classes, and less decay for its sparse columns.
  - &on_nell {data.split: all_labelled, model.dropout: 0.1, model.input_dropout: 0.1,
              model.weight_decay: 1.0e-5, model.learning_rate: 0.01}
  - &wider {model.hidden_channels: [32]}
  - &dense_on_nell {model.batch_norm: false, model.unit_norm: false, model.kernel_l2: 0, model.init: glorot}
  - &attention_on_nell {model.attention_dropout: 0.1}
  # Under the paper's unit norm, a filter's gain sets the size of the signal. In this set-up it does not.
  - &level {trainer.max_epochs: 60, model.unit_norm: false, model.fresh_statistics: true,
            model.hidden_channels: [32, 32, 32], model.dropout: 0.5, model.kernel_l2: 0.03,
            model.learning_rate: 0.01}
  - &dfnet {config: "paper/dfnet_{column}"}
  - &unit_gain {model.filter.gain: 1}
  - &not_dense {model.dense: false}
  - &five_layers {model.hidden_channels: [8, 16, 32, 64, 128]}
  - &drawn {data.split_seed: "{seed}"}
  - &stored_split {data.split: "{seed}"}
  - &citation {cora: [], citeseer: [], pubmed: []}

experiments:
  table4:
    about: Every model on the public splits.
    blocks:
      - first: [*named]
        columns: *citation
        rows:
          Label propagation: [config: baselines/label_propagation]
          Chebyshev: [config: baselines/chebyshev]
          GCN: [config: baselines/gcn]
          Lanczos: [config: baselines/lanczos]
          Cayley: [config: baselines/cayley]
          ARMA1: [config: baselines/arma1]
          GAT: [config: baselines/gat]
      - first: [*named]
        columns: &stopping {cora: [], citeseer: [], pubmed: [*stop_pubmed]}
        rows:
          GCN, dense: [config: baselines/dense_gcn]
          GAT, dense: [config: baselines/dense_gat]
      - columns: *stopping
        rows: &papers
          DFNet: [*dfnet]
          DFNet-ATT: [config: "paper/dfnet_att_{column}"]
          DF-ATT: [config: "paper/df_att_{column}"]
      - columns: {nell: [*named]}
        rows:
          Label propagation: [config: baselines/label_propagation, *stop_nell, *all_labelled]
          Chebyshev: [config: baselines/chebyshev, *stop_nell, *on_nell, *wider]
          GCN: [config: baselines/gcn, trainer.max_epochs: 200, *on_nell, model.hidden_channels: [64]]
          Lanczos: [config: baselines/lanczos, *stop_nell, *on_nell, *wider]
          Cayley: [config: baselines/cayley, *stop_nell, *on_nell, *wider]
          ARMA1: [config: baselines/arma1, trainer.max_epochs: 100, *on_nell, *wider]
          GAT: [config: baselines/gat, trainer.max_epochs: 100, *on_nell, *attention_on_nell]
          GCN, dense: [config: baselines/dense_gcn, trainer.max_epochs: 100, *on_nell, *dense_on_nell]
          GAT, dense: [config: baselines/dense_gat, trainer.max_epochs: 50, *on_nell, *dense_on_nell,
                       *attention_on_nell]
      - columns: {nell: []}
        rows:
          DFNet: &dfnet_nell [config: paper/dfnet_nell, *stop_nell]
          DFNet-ATT: &dfnet_att_nell [config: paper/dfnet_att_nell]
          DF-ATT: &df_att_nell [config: paper/df_att_nell, trainer.max_epochs: 30]

  published:
    about: The configs that depart from the paper, as shipped and as published.
    blocks:
      - rows: {"DFNet, nell": []}
        first: *dfnet_nell
        columns: {shipped: [], as published: [&paper_rates {model.dropout: 0.9, model.kernel_l2: 0.09}]}
      - rows: {"DFNet-ATT, nell": []}
        first: *dfnet_att_nell
        columns:
          shipped: []
          as published:
            - {model.attention_dropout: 0.5, model.fresh_statistics: false, model.dropout: 0.9,
               model.unit_norm: true, model.kernel_l2: 0.09, model.heads: 8, model.learning_rate: 0.002,
               model.attention_temperature: 1, data.normalize_features: true}
            - *stop_nell
      - rows: {"DF-ATT, nell": []}
        first: *df_att_nell
        columns:
          shipped: []
          as published:
            - {model.attention_dropout: 0.3, model.batch_norm: true, model.dropout: [0.1, 0.9],
               model.unit_norm: true, model.kernel_l2: 0.0009, model.learning_rate: 0.002,
               model.weight_decay: 0.0}
      - rows:
          DFNet, not dense, cora: [config: paper/dfnet_not_dense_cora]
          DFNet, not dense, citeseer: [config: paper/dfnet_not_dense_citeseer]
        columns: &with_five_layers {shipped: [], as published: [*five_layers]}
      - rows: {"DFNet, not dense, pubmed": []}
        first: [config: paper/dfnet_not_dense_pubmed, *stop_pubmed]
        columns: *with_five_layers
      - rows: {"DFNet, not dense, nell": []}
        first: [config: paper/dfnet_not_dense_nell, *stop_nell]
        columns: {shipped: [], as published: [*five_layers, *paper_rates]}
      - rows: {"GCN, dense, cora": []}
        first: [config: baselines/dense_gcn, data.name: cora]
        columns: &with_unit_norm {shipped: [], as published: [model.unit_norm: true]}
      - rows: {"GCN, dense, citeseer": []}
        first: [config: baselines/dense_gcn, data.name: citeseer]
        columns: *with_unit_norm
      - rows: {"GCN, dense, pubmed": []}
        first: [config: baselines/dense_gcn, data.name: pubmed, *stop_pubmed]
        columns: *with_unit_norm

  authors-nodes:
    about: Cora, scored on the nodes that the authors' code uses.
    blocks:
      - columns: {cora: []}
        rows: {GCN: [config: baselines/gcn, *named]}
        last: &authors [data.split: authors]
      - columns: {cora: []}
        rows: *papers
        last: *authors

  gain:
    about: DFNet on Cora over its filter's gain, in the published and the level set-up.
    blocks:
      - first: [config: paper/dfnet_cora]
        columns: {published set-up: [], level set-up: [data.name: cora, *level]}
        rows: {gain 1: [*unit_gain], gain 6: [model.filter.gain: 6], gain 40: [model.filter.gain: 40]}

  dense:
    about: With and without the dense block, all else being equal.
    blocks:
      - first: [*named, *level]
        columns: *citation
        rows:
          GCN: [config: baselines/dense_gcn, *not_dense]
          GCN, dense: [config: baselines/dense_gcn]
          GAT: [config: baselines/dense_gcn, &gat {model.layer: gat, model.heads: 1}, *not_dense]
          GAT, dense: [config: baselines/dense_gcn, *gat]
          DFNet, not dense: [*dfnet, *unit_gain, *not_dense]
          DFNet: [*dfnet, *unit_gain]

  few-labels:
    about: "Tables 6 to 8: fewer training labels, drawn anew for each seed."
    blocks:
      - first: [data.name: cora]
        columns: &few_label_baselines
          Chebyshev: [config: baselines/chebyshev]
          GCN: [config: baselines/gcn]
          GAT: [config: baselines/gat]
          Lanczos: [config: baselines/lanczos]
        rows: &cora_rates
          cora 3%: [data.label_rate: 0.03, *drawn]
          cora 1%: [data.label_rate: 0.01, *drawn]
          cora 0.5%: [data.label_rate: 0.005, *drawn]
      - {columns: {DFNet: [config: paper/dfnet_cora]}, rows: *cora_rates}
      - first: [data.name: citeseer]
        columns: *few_label_baselines
        rows: &citeseer_rates
          citeseer 1%: [data.label_rate: 0.01, *drawn]
          citeseer 0.5%: [data.label_rate: 0.005, *drawn]
          citeseer 0.3%: [data.label_rate: 0.003, *drawn]
      - {columns: {DFNet: [config: paper/dfnet_citeseer]}, rows: *citeseer_rates}
      - first: [data.name: pubmed]
        columns: *few_label_baselines
        rows: &pubmed_rates
          pubmed 0.1%: [data.label_rate: 0.001, *drawn]
          pubmed 0.05%: [data.label_rate: 0.0005, *drawn]
          pubmed 0.03%: [data.label_rate: 0.0003, *drawn]
      - {columns: {DFNet: [config: paper/dfnet_pubmed]}, rows: *pubmed_rates, last: [*stop_pubmed]}

  orders:
    about: "Figure 2: DFNet over p and q, at a gain of 1."
    blocks:
      - first: [*dfnet, *named, *level, *unit_gain]
        columns: *citation
        rows:
          p = 1, q = 3: [model.filter.feedback_order: 1, model.filter.feedforward_order: 3]
          p = 3, q = 3: [model.filter.feedback_order: 3, model.filter.feedforward_order: 3]
          p = 5, q = 3: []
          p = 7, q = 3: [model.filter.feedback_order: 7, model.filter.feedforward_order: 3]
          p = 9, q = 3: [model.filter.feedback_order: 9, model.filter.feedforward_order: 3]
          p = 5, q = 1: [model.filter.feedback_order: 5, model.filter.feedforward_order: 1]
          p = 5, q = 5: [model.filter.feedback_order: 5, model.filter.feedforward_order: 5]
          p = 5, q = 7: [model.filter.feedback_order: 5, model.filter.feedforward_order: 7]
          p = 5, q = 9: [model.filter.feedback_order: 5, model.filter.feedforward_order: 9]

  ablation:
    about: "Figure 3: DFNet without scaled normalisation, and without the cut-off."
    blocks:
      - first: [*dfnet, *named, *level]
        columns: *citation
        rows:
          both: [*unit_gain]
          # On the uncentred Laplacian the fit itself has a gain of about 1.
          cut-off only: [data.lambda_max: "1e-6", model.filter.lambda_max: "1e-6"]
          scaled normalisation only: [*unit_gain, model.filter.cutoff: null]

  tsne:
    about: "Figures 4 and 5: t-SNE of the last hidden layer, for the first seed."
    blocks:
      - columns: {cora: [*named], pubmed: [*named]}
        rows: {GCN: [config: baselines/gcn], GAT: [config: baselines/gat]}
      - columns: {cora: [], pubmed: [*stop_pubmed]}
        rows: {DFNet: [*dfnet]}

  # Where a recipe already has the fixed first-order filter, two columns share their runs.
  recipes:
    about: The recommended recipes, and the same training with simpler layers.
    blocks:
      - first: [&recipe {config: "{row}"}]
        rows: {cora: [], citeseer: [], pubmed: []}
        columns: &simpler {recipe: [], fixed first-order filter: [], GCN layer: &gcn [model.layer: gcn]}
      - {first: [*recipe], rows: {nell: []}, columns: {recipe: []}}  # it has no layers to change
      - {first: [*recipe, *stored_split], rows: {minesweeper: []}, columns: *simpler}
      - first: [*recipe, *stored_split]
        rows: {tolokers: []}
        columns: {recipe: [], fixed first-order filter: [model.learnable_filter: none], GCN layer: *gcn}
      - {first: [*recipe, *stored_split], rows: {chameleon: []}, columns: *simpler}
      - first: [*recipe, *stored_split]
        rows: {squirrel: []}
        columns:
          recipe: []
          fixed first-order filter: [model.filter: "{kind: first_order}", model.steps: 3]
          GCN layer: *gcn
      - {first: [*recipe, *stored_split], rows: {actor: []}, columns: *simpler}
      - rows: {chameleon: [], squirrel: [], actor: []}
        columns: {tuned GCN: [config: "baselines/gcn_{row}", *stored_split]}

  nell:
    about: NELL's recipe and label propagation, on the public training nodes and on redrawn ones.
    blocks:
      - first: [config: nell]
        rows: {recipe: []}
        # One node of each of the 105 classes that have labels.
        columns: &nell_splits {public: [], redrawn: [data.label_rate: 0.0016, *drawn]}
      - first: [config: baselines/label_propagation, data.name: nell]
        columns: *nell_splits
        rows: {Label propagation: [*stop_nell, *all_labelled]}

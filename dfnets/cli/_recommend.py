"""The `recommend` command: writes each user's top items, from a file of interactions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from jsonargparse import ArgumentParser, Namespace
from scipy.sparse import coo_array

from dfnets import io
from dfnets._checks import finite, whole_number
from dfnets.cli._options import add_edge_options, describe_guard, print_notes, require_other_file
from dfnets.recommend import ItemFilter, Quality, Recommendations, Recommender


def run(command: str, arguments: list[str]) -> None:
    options = _parser(command).parse_args(arguments)
    data, top = options.data, whole_number("--top", options.top, 1)
    _check_options(options)
    filter = options.filter and ItemFilter.load(options.filter)

    # Every file is read before the long work, so that a fault in one shows at once.
    asked = io.Plan.among(vars(data))
    files = io.Inputs(asked, data.edges, command="recommend")
    plan, context = io.plan_edges(files, asked), files.context
    given, bipartite = io.read_interactions(files, plan), bool(plan.bipartite)
    if plan.min_rating is not None and not np.any(given.weights):
        raise ValueError(
            f"no rating in {data.edges} reaches {plan.min_rating:g}; set a lower --data.min_rating."
        )
    names, users = given.users, None
    if options.users:
        users = io.read_listed_ids(context.open(options.users), plan, given.users)
    if options.test:
        test = io.read_later_interactions(options.test, plan, context)
        wanted = _test_pairs(test, given, bipartite, options.test, context.notes)
    if options.new_users:
        new = io.read_later_interactions(options.new_users, plan.but(bipartite=True), context)
        names = new.users
        rows = _new_rows(new, given, bipartite, options.new_users, context.notes)
    print_notes([*io.describe_edges(files, plan), *context.notes])
    shape = len(given.users), len(given.items)
    sizes = "{:,} users and {:,} items" if bipartite else "{:,} nodes"
    print(f"{given.pairs.shape[1]:,} interactions of {sizes.format(*shape)}", flush=True)

    model = Recommender(
        given.pairs,
        given.weights,
        times=given.times,
        shape=shape,
        bipartite=bipartite,
        filter=filter,
        top=top,
        seed=options.seed,
        device=options.device,
        progress=True,
    )
    _describe_choice(model, is_given=filter is not None)
    if options.save_filter:
        model.filter.save(options.save_filter)
    found = model.recommend_new(rows, top=top) if options.new_users else model.recommend(users, top)
    table = _as_frame(found, names, given.items)
    guarded = io.write_table(options.output, table, verbatim=options.verbatim)
    written = f"{_counted(len(table), 'recommendation')} for {_counted(len(found.users), 'user')}"
    print(f"Wrote {written} to {options.output}")
    if short := int(((found.items >= 0).sum(1) < top).sum()):
        have = "has" if short == 1 else "have"
        print(f"{_counted(short, 'user')} {have} fewer than {top:,} items left to recommend.")
    if guarded:
        print(describe_guard(guarded))
    if options.test:
        lists = found, model.recommend(users, top, popular=True)
        print(_compared("Test", top, *(model.evaluate(each, wanted) for each in lists)))


def _check_options(options: Namespace) -> None:
    """Refuses what can be seen before any file is read, and makes the outputs' folders."""
    data = options.data
    if options.new_users and (options.users or options.test):
        raise ValueError("--users and --test are for the users of --data.edges; omit --new_users.")
    inputs = [data.edges, options.test, options.users, options.new_users]
    inputs = [path for path in inputs if path]
    require_other_file(options.output, inputs + [options.filter] * bool(options.filter))
    io.prepare_table_path(options.output)
    if options.save_filter:
        if options.save_filter.resolve() == options.output.resolve():
            raise ValueError("--save_filter and --output name one file; choose another name.")
        require_other_file(options.save_filter, inputs, "--save_filter")
        options.save_filter.parent.mkdir(parents=True, exist_ok=True)
    if data.min_rating is not None:
        finite("--data.min_rating", data.min_rating)


def _test_pairs(
    test: io.Interactions, given: io.Interactions, bipartite: bool, path: Path, notes: list[str]
) -> coo_array:
    """An unknown item gets a column of its own, and so counts as missed."""
    users = io.places_of(test.users, given.users)[test.pairs[0]]
    items, count = io.places_of(test.items, given.items), len(given.items)
    if not (is_known := users >= 0).any() or (items < 0).all():
        raise ValueError(f"{path} names no user or no item of --data.edges; check its columns.")
    if not is_known.all():
        notes.append(f"{(~is_known).sum():,} pairs in {path.name} have unknown users; left out")
    items = np.where(items < 0, count + np.arange(len(items)), items)[test.pairs[1]]
    weights = np.ones(len(users)) if test.weights is None else test.weights
    shape = len(given.users), count + len(test.items)
    pairs = coo_array((weights[is_known], (users[is_known], items[is_known])), shape)
    pairs.resize(shape if bipartite else (shape[1], shape[1]))
    return pairs


def _new_rows(
    new: io.Interactions, given: io.Interactions, bipartite: bool, path: Path, notes: list[str]
) -> coo_array:
    items = io.places_of(new.items, given.items)[new.pairs[1]]
    if not (is_known := items >= 0).any():
        raise ValueError(f"{path} names no item of --data.edges; check its columns.")
    if not is_known.all():
        notes.append(f"{(~is_known).sum():,} pairs in {path.name} have unknown items; left out")
    weights = np.ones(len(items)) if new.weights is None else new.weights
    pairs = new.pairs[0][is_known], items[is_known]
    if not bipartite:  # a node that is known already must not be suggested to itself
        own = io.places_of(new.users, given.items)
        pairs = np.r_[pairs[0], np.flatnonzero(own >= 0)], np.r_[pairs[1], own[own >= 0]]
    weights = np.pad(weights[is_known], (0, len(pairs[0]) - is_known.sum()))
    return coo_array((weights, pairs), (len(new.users), len(given.items)))


def _describe_choice(model: Recommender, is_given: bool) -> None:
    chosen, validation = model.filter, model.validation
    if not is_given and not (validation and validation.is_chosen):
        print(
            "Too few users have items to hold out and choose a filter on, so this is the default."
        )
    print(
        f"Filter: degree {len(chosen.coefficients)}, weighting {chosen.weighting}, exponents "
        f"{chosen.user_exponent:g} (user), {chosen.item_exponent:g} (item) and "
        f"{chosen.popularity_exponent:.2f} (popularity)"
        if chosen.coefficients
        else "Filter: none, so each user gets the most popular items"
    )
    if validation:
        top, filtered, popular, _ = validation
        print(_compared("Validation", top, filtered, popular), flush=True)


def _compared(title: str, top: int, filtered: Quality, popular: Quality) -> str:
    return (
        f"{title} on {_counted(filtered.users, 'user')}: Recall@{top} {filtered.recall:.4f}, "
        f"NDCG@{top} {filtered.ndcg:.4f} "
        f"(most popular items: {popular.recall:.4f}, {popular.ndcg:.4f})"
    )


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _as_frame(found: Recommendations, users: pa.Array, items: pa.Array) -> pd.DataFrame:
    rows, ranks = places = np.nonzero(found.items >= 0)
    ids = {"user": users.take(found.users[rows]), "item": items.take(found.items[places])}
    columns = {name: texts.to_pandas() for name, texts in ids.items()}
    return pd.DataFrame(columns | {"rank": ranks + 1, "score": found.scores[places]})


def _parser(command: str) -> ArgumentParser:
    parser = ArgumentParser(prog=f"dfnets {command}")
    add = parser.add_argument
    add(
        "--data.edges", required=True, type=Path, help="users and items, in any file that fit takes"
    )
    add("--output", type=Path, default=Path("recommendations.csv"), help="or .tsv, .parquet, .xlsx")
    add("--top", type=int, default=20, help="the number of items for each user")
    add("--users", type=Path, help="a file that lists the only users to recommend to")
    add("--new_users", type=Path, help="interactions of other users, who are scored instead")
    add("--test", type=Path, help="interactions to score the recommendations against")
    add("--save_filter", type=Path, help="writes the filter as JSON")
    add("--filter", type=Path, help="uses a saved filter, and holds nothing out")
    add("--seed", type=int, default=0, help="fixes which interactions are held out")
    add("--device", type=str, default="cpu", help="such as cuda")
    add("--verbatim", action="store_true", help="writes text that looks like a formula as it is")
    add("--data.min_rating", type=float, help="the lowest like; default: 0.7 of the highest rating")
    add_edge_options(parser)
    return parser

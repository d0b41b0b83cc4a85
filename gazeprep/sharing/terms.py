"""The terms of a dataset, which every copy of its store is subject to."""

from gazeprep.store.reader import Store


def terms(store: Store) -> str:
    dataset = store.attrs.dataset
    lines = [f"The licence of {dataset.get('title') or store.recipe.dataset} applies to this copy."]
    lines += [f"  {field}: {dataset[field]}" for field in ("licence", "citation", "url") if dataset.get(field)]
    return "\n".join(lines)

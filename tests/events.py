def announce(views, resource, *, deleted=False):
    """Change an object in `FixedViews`, and notify the subscribers as a watch would."""
    cache, new = views.view(type(resource)), None if deleted else resource
    cache.changes.notify(cache.put((resource.metadata.namespace, resource.name), new), new)

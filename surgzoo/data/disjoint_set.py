"""Union-find. SciPy has one, but importing it takes longer than checking a small dataset."""


class DisjointSet[T: (int, str)]:
    """Each set is represented by its smallest item, regardless of the order of the merges."""

    def __init__(self) -> None:
        self._parents: dict[T, T] = {}

    def find_root(self, item: T) -> T:
        root = item
        while root in self._parents:
            root = self._parents[root]
        while item != root:  # path compression
            parent = self._parents[item]
            self._parents[item] = root
            item = parent
        return root

    def merge_sets(self, first: T, second: T) -> bool:
        """Merge the sets of `first` and `second`, and return whether they were different sets."""
        root, other_root = sorted((self.find_root(first), self.find_root(second)))
        if root != other_root:
            self._parents[other_root] = root
        return root != other_root

"""What a model file stores about the table, and the file, that the model was fitted to."""

from bayes_sparse.features.encoding import TableEncoding
from bayes_sparse.io.dataset import Layout
from bayes_sparse.io.store.field_types import Stored

TABLE_RECORDS = {
    "TableEncoding": Stored(
        "features.encoding", TableEncoding.__annotations__, TableEncoding.is_consistent
    ),
}
FILE_LAYOUT = Layout.__annotations__

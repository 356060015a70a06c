"""The clients of object stores, behind one small interface."""

from xf_runtime._base.buckets.bucket import FOLDER, Bucket, Entry
from xf_runtime._base.buckets.table import SCHEMES, bucket_identity, open_bucket

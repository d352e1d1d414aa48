"""The metrics by key, in the order in which they are reported."""

from limbwise.evaluation.metrics import instances, oks, pixel_error, pose, tracking
from limbwise.evaluation.metrics.base import Metric

METRICS: dict[str, Metric] = {
    "pcp": pose.PCP,
    "pck": pose.PCK,
    "person_ap": instances.PERSON_AP,
    "apk": instances.APK,
    "oks_ap": oks.OKS_AP,
    "pixel_error": pixel_error.PIXEL_ERROR,
    "pixel_error_median": pixel_error.PIXEL_ERROR_MEDIAN,
    "instance_recall": pixel_error.INSTANCE_RECALL,
    "idf1": tracking.IDF1,
    "id_switches": tracking.ID_SWITCHES,
    "action_map": instances.ACTION_MAP,
    "action_detection_map": instances.ACTION_DETECTION_MAP,
    "proposal_recall": instances.PROPOSAL_RECALL,
}

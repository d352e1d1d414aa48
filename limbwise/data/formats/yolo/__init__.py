"""YOLO-pose."""

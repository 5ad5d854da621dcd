"""Runs our models in OpenVINO, as the peer of the benchmarks that race it.

OpenVINO and NNCF send usage reports from the moment that they are imported, and send none if their
package for that cannot be imported. So only this package may import them.
"""

import os
import sys

sys.modules["openvino_telemetry"] = None
os.environ["NNCF_CI"] = "1"

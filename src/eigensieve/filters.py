"""Filters give each mode its gain. Any function from an `Evidence` to one gain per mode is a filter too."""

from eigensieve.modes.filters import Agreement as Agreement
from eigensieve.modes.filters import Floor as Floor
from eigensieve.modes.filters import Ideal as Ideal
from eigensieve.modes.filters import KeepLargest as KeepLargest
from eigensieve.modes.filters import KeepSmallest as KeepSmallest
from eigensieve.modes.filters import SelfChallenge as SelfChallenge
from eigensieve.modes.filters import SelfDistillation as SelfDistillation
from eigensieve.modes.gains import Evidence as Evidence
from eigensieve.modes.gains import Filter as Filter

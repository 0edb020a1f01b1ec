from .models.cohort import Cohort as Cohort
from .models.errors import InputError as InputError
from .reading import read as read

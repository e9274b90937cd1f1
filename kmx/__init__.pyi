from . import metrics as metrics
from .analysis.result import cluster as cluster
from .errors import KmxError as KmxError
from .estimators import OPTICS as OPTICS
from .estimators import SVDSAP as SVDSAP
from .estimators import AdaptiveKMeans as AdaptiveKMeans
from .estimators import AffinityPropagation as AffinityPropagation
from .estimators import AnnealedKMeans as AnnealedKMeans
from .estimators import AntKMeans as AntKMeans
from .estimators import AutoCluster as AutoCluster
from .estimators import AverageLinkage as AverageLinkage
from .estimators import CompleteLinkage as CompleteLinkage
from .estimators import DensityPeaks as DensityPeaks
from .estimators import FuzzyCMeans as FuzzyCMeans
from .estimators import KMeans as KMeans
from .estimators import KMedoids as KMedoids
from .estimators import Leiden as Leiden
from .estimators import MeanShift as MeanShift
from .estimators import SingleLinkage as SingleLinkage
from .estimators import Ward as Ward
from .execution.store import load_fit as load_fit
from .study.archive.packing import archive as archive
from .study.pipeline import run as run
from .study.results import load as load

__version__: str

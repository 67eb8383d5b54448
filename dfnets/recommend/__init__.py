"""Recommends items to users, or new links to nodes, by a filter on the graph of interactions."""

from dfnets.recommend._choosing import Validation
from dfnets.recommend._item_filter import ItemFilter
from dfnets.recommend._recommender import Recommender
from dfnets.recommend._scoring import Quality, Recommendations, bar_options, quality

__all__ = ["Recommender", "Recommendations", "ItemFilter", "Quality", "Validation"]

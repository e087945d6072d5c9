"""Random forests, extra trees and refined forests, stored as node tables."""

"""The state of Hoeffding trees and forests."""

FLOWS = {}

IDLE = {}
